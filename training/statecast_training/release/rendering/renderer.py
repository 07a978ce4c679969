"""Renders a scene with MuJoCo. No physics is simulated: the pose of every geom is set directly."""

from collections.abc import Iterator
from typing import Protocol

import mujoco
import numpy as np
from numpy.typing import NDArray

from .scene import SceneState
from .shapes import Float64Array, Vector
from .textures import TEXTURE_SIZE, generate_textures

type Image = NDArray[np.uint8]
type Mask = NDArray[np.bool_]

TEXTURE_TYPES = ("2d", "cube")
LAMP_COLOUR = (0.9, 0.7, 0.35)
LAMP_LIGHT_INDEX = 1


class RenderableScene(Protocol):
    """The renderer's input. Offsets are in seconds from the first frame."""

    @property
    def duration_seconds(self) -> float: ...
    @property
    def light_colour(self) -> Vector: ...
    @property
    def light_direction(self) -> Vector: ...
    @property
    def texture_seed(self) -> int: ...
    def compute_state(self, offset: float) -> SceneState: ...
    def compute_camera_pose(self, offset: float) -> tuple[Float64Array, Float64Array]: ...


def render_frames(
    scene: RenderableScene, width: int, height: int, fps: int, high_quality: bool = False
) -> Iterator[tuple[Image, Mask]]:
    """Yield each RGB frame, with the mask of the pixels that show the changing object.

    `high_quality` enables shadows and antialiasing. The mask is then empty, because antialiasing blends geom ids.
    """
    model = _compile_model(scene, width, height, high_quality)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    with mujoco.Renderer(model, height, width) as renderer:
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = high_quality
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        for frame_index in range(round(scene.duration_seconds * fps)):
            offset = frame_index / fps
            state = scene.compute_state(offset)
            _set_geoms(model, data, state)
            model.light_diffuse[:] = [scene.light_colour, np.multiply(LAMP_COLOUR, state.lamp_intensity)]
            model.light_specular[LAMP_LIGHT_INDEX] = 0
            camera_position, camera_rotation = scene.compute_camera_pose(offset)
            data.cam_xpos[0] = camera_position
            # MuJoCo's cameras look along -z, with y up.
            data.cam_xmat[0] = (camera_rotation[:, (0, 2, 1)] * (1, 1, -1)).ravel()
            renderer.update_scene(data, camera=0)
            image = renderer.render()
            mask = np.zeros((height, width), np.bool_)
            if state.changing_shape_count and not high_quality:
                renderer.enable_segmentation_rendering()
                geom_ids = renderer.render()[..., 0]
                renderer.disable_segmentation_rendering()
                mask = (geom_ids >= 0) & (geom_ids < state.changing_shape_count)
            yield image, mask


def _set_geoms(model: mujoco.MjModel, data: mujoco.MjData, state: SceneState) -> None:
    for index, shape in enumerate(state.shapes):
        model.geom_size[index, : len(shape.size)] = shape.size
        model.mat_rgba[index] = (*shape.colour, 1)[:4]  # An RGB colour is opaque.
        model.mat_emission[index] = shape.emission
        data.geom_xpos[index] = shape.position
        data.geom_xmat[index] = shape.rotation.ravel()


def _compile_model(scene: RenderableScene, width: int, height: int, high_quality: bool) -> mujoco.MjModel:
    """Return a model with the scene's textures, and one geom and one material for each shape at offset 0."""
    textures = generate_textures(scene.texture_seed)
    model = mujoco.MjModel.from_xml_string(_build_mjcf(scene, list(textures), width, height, high_quality))
    for name, pattern in textures.items():
        for texture_type in TEXTURE_TYPES:
            pixels = model.texture(f"{name}-{texture_type}").data
            pixels[:] = np.resize(pattern * 255, pixels.shape[:2])[..., None]
    return model


def _build_mjcf(scene: RenderableScene, texture_names: list[str], width: int, height: int, high_quality: bool) -> str:
    assets = [
        f'<texture name="{name}-{texture_type}" type="{texture_type}" builtin="flat" '
        f'width="{TEXTURE_SIZE}" height="{TEXTURE_SIZE}"/>'
        for name in texture_names
        for texture_type in TEXTURE_TYPES
    ]
    geoms = []
    for index, shape in enumerate(scene.compute_state(0).shapes):
        if not shape.texture:
            texture_attributes = ""
        elif shape.geom_type == "plane":
            texture_attributes = f'texture="{shape.texture}-2d" texrepeat="8 8"'
        else:
            texture_attributes = f'texture="{shape.texture}-cube"'
        assets.append(f'<material name="m{index}" specular="0.15" {texture_attributes}/>')
        geoms.append(f'<geom type="{shape.geom_type}" size="4 4 0.2" material="m{index}"/>')
    sample_count = 4 if high_quality else 0
    shadow_map_size = 4096 if high_quality else 0
    x, y, z = scene.light_direction
    return f"""<mujoco><statistic extent="2" center="0 0 0"/>
      <visual><global offwidth="{width}" offheight="{height}"/><map shadowclip="1"/>
        <quality offsamples="{sample_count}" shadowsize="{shadow_map_size}" numslices="20" numstacks="8"/>
        <headlight ambient=".42 .42 .42" diffuse=".3 .3 .3" specular="0 0 0"/></visual>
      <asset>{"".join(assets)}</asset>
      <worldbody><camera fovy="50"/>{"".join(geoms)}
        <light directional="true" pos="{-2 * x} {-2 * y} {-2 * z}" dir="{x} {y} {z}"/>
        <light pos="0 -0.1 0.4" dir="0 0.5 -1" cutoff="90" exponent="0" attenuation="1 0 3" castshadow="false"/>
      </worldbody></mujoco>"""
