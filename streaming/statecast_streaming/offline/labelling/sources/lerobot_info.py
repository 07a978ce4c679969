"""Reads `meta/info.json` of a LeRobot data set: its version, its cameras and the paths of its videos."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.git_lfs import refuse_lfs_pointer
from statecast_streaming.storage.tables import read_text

INFO_PATH = "meta/info.json"
SHARED_FILE_VERSION = "v3.0"
SUPPORTED_VERSIONS = ("v2.0", "v2.1", SHARED_FILE_VERSION)
# A name and an optional integer format. `str.format` would also evaluate attributes, and pad to any width.
TEMPLATE_FIELD_PATTERN = re.compile(r"\{(\w+)(?::(\d{0,2}d))?\}")
# Many data sets store a depth map without marking it. `depth_camera_rgb` is a colour image.
DEPTH_KEY_PATTERN = re.compile(r"depth(?!.*(rgb|colou?r))", re.IGNORECASE)


class Feature(BaseModel):
    """One entry of `features`. Releases differ in which of the two mappings marks a depth map, and with which key."""

    dtype: str
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def is_depth_map(self) -> bool:
        """Whether the pixels are distances."""
        properties = (self.video_info or {}) | (self.info or {})
        return bool(properties.get("is_depth_map") or properties.get("video.is_depth_map"))


class DataSetInfo(BaseModel):
    """The fields of `meta/info.json` that labelling uses."""

    codebase_version: str
    fps: float = Field(gt=0, allow_inf_nan=False)
    features: dict[str, Feature]
    video_path: str | None = None
    data_path: str | None = None
    chunks_size: PositiveInt = 1000
    total_episodes: int | None = None

    @property
    def has_shared_files(self) -> bool:
        """Whether several episodes share each file."""
        return self.codebase_version == SHARED_FILE_VERSION


def is_data_set(path: Path) -> bool:
    """Return whether `path` is the directory of a LeRobot data set."""
    return (path / INFO_PATH).exists(follow_symlinks=False)


def find_enclosing_data_set(path: Path) -> Path | None:
    """Return the resolved directory of the data set that `path` is inside, if any."""
    # In a Hugging Face snapshot, each file is a symbolic link to a blob outside the data set.
    directory = (path if path.is_dir() else path.parent).resolve()
    return next(filter(is_data_set, (directory, *directory.parents)), None)


def read_info(directory: Path) -> DataSetInfo:
    """Raises `InvalidInput` if the file is damaged, or if its version or its storage format is not supported."""
    path = directory / INFO_PATH
    refuse_lfs_pointer(path)
    fields = parse_json_object(read_text(path), str(path))
    version = fields.get("codebase_version")
    if version not in SUPPORTED_VERSIONS:
        raise InvalidInput(f"{path}: codebase_version must be one of {', '.join(SUPPORTED_VERSIONS)}; got {version!r}")
    if (storage_format := fields.get("storage_format")) not in (None, "lerobot"):
        raise InvalidInput(f"{path}: storage_format must be 'lerobot'; got {storage_format!r}")
    return validate_fields(DataSetInfo, fields, str(path))


def parse_json_object(text: str | bytes, location: str) -> dict[str, Any]:
    """Raises `InvalidInput`, starting with `location`, unless `text` is one JSON object."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{location} is not valid JSON: {error}") from error
    if not isinstance(fields, dict):
        raise InvalidInput(f"{location} is not a JSON object")
    return fields


def validate_fields[Model: BaseModel](model: type[Model], fields: Mapping[str, Any], location: str) -> Model:
    """Raises `InvalidInput`, which names `location` and the first invalid field."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        details = error.errors()[0]
        raise InvalidInput(f"{location}: {'.'.join(map(str, details['loc']))}: {details['msg']}") from error


def select_cameras(info: DataSetInfo, names: Sequence[str]) -> list[str]:
    """Return the keys of the cameras `names`. Raises `InvalidInput`.

    The default is every video that is no depth map or, if there is none, every such camera that is stored as images.
    """
    cameras = {key: feature for key, feature in info.features.items() if feature.dtype in ("video", "image")}
    if not cameras:
        raise InvalidInput(f"{INFO_PATH} has no camera: no feature's dtype is video or image")
    if names:
        return list(dict.fromkeys(_find_camera(name, list(cameras)) for name in names))
    keys = [key for key, feature in cameras.items() if not feature.is_depth_map and not DEPTH_KEY_PATTERN.search(key)]
    if not keys:
        raise InvalidInput(f"each camera is a depth map; to use one, give --camera as one of {', '.join(cameras)}")
    return [key for key in keys if cameras[key].dtype == "video"] or keys


def format_path(template: str, values: Mapping[str, int | str]) -> str:
    """Return `template` with `values` substituted. Raises `InvalidInput` unless that path is inside the data set."""
    try:
        path = TEMPLATE_FIELD_PATTERN.sub(lambda field: format(values[field[1]], field[2] or ""), template)
        literal_text = TEMPLATE_FIELD_PATTERN.sub("", template)
        if "{" in literal_text or "}" in literal_text:
            raise ValueError(literal_text)
    except (KeyError, ValueError) as error:
        raise InvalidInput(f"{INFO_PATH}: {template!r} may have only the fields {', '.join(values)}") from error
    if path.startswith("/") or ".." in PurePosixPath(path).parts or "\0" in path:
        raise InvalidInput(f"{INFO_PATH}: {path!r} is not a path inside the data set")
    return path


def _find_camera(name: str, keys: Sequence[str]) -> str:
    matches = [name] if name in keys else [key for key in keys if key.endswith(f".{name}")]
    if len(matches) > 1:
        raise InvalidInput(f"--camera {name!r} is ambiguous; give one of {', '.join(matches)}")
    if not matches:
        raise InvalidInput(f"the data set has no camera {name!r}; give --camera as one of {', '.join(keys)}")
    return matches[0]
