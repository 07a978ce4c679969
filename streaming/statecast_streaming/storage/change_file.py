"""The `.change` file: a watch and its demonstrations, in safetensors.

There is one array for each stage of the change, with a row for each patch: its appearance, then its position. A patch
descriptor is specific to one state model, so the appearance is stored in the encoder's feature space, where any model
can use it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from statecast_engines.engine import Array, Float32Array, l2_normalize
from statecast_engines.formats.safetensors_file import FormatError, deserialize_arrays, serialize_arrays
from statecast_streaming.core.language import MAX_TEXT_LENGTH, Change, Descriptions
from statecast_streaming.core.states.demonstrations import (
    DESCRIPTOR_COLUMNS,
    MAX_STAGE_PATCH_COUNT,
    POSITION_COLUMNS,
    Demonstrations,
)
from statecast_streaming.core.states.frame_features import PatchProbes
from statecast_streaming.core.states.geometry import Box
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import InvalidInput

FILE_KIND = "change"
FORMAT_VERSION = 1
STAGE_NAMES = ("before", "during", "after")
MAX_PHRASE_COUNT = 8
# A default description adds words to the text of its change.
MAX_STORED_TEXT_LENGTH = 2 * MAX_TEXT_LENGTH


class WatchDraft(NamedTuple):
    """A watch whose descriptions have not been encoded yet."""

    change: Change
    descriptions: Descriptions
    demonstrations: Demonstrations | None
    region: Box | None
    default_id: str

    @classmethod
    def from_change(cls, change: Change, region: Box | None = None) -> Self:
        """Return an untaught draft with the change's default descriptions."""
        return cls(change, change.build_descriptions(), None, region, str(change))

    def get_parts(self) -> list[WatchDraft]:
        """Return a draft for each action of a compound instruction that is tracked action by action."""
        if not self.change.preceding or self.demonstrations or self.descriptions != self.change.build_descriptions():
            return []
        return [WatchDraft.from_change(part, self.region) for part in self.change.parts]


def serialize_change_file(spec: WatchSpec, encoder_name: str, patch_probes: PatchProbes) -> bytes:
    """Return the file of a taught watch, whose patch descriptors `patch_probes` computed."""
    assert spec.query.demonstrations
    inverse_basis = np.linalg.pinv(patch_probes.basis)
    arrays = {
        name: _project_patches(patches, inverse_basis).astype(np.float16)
        for name, patches in zip(STAGE_NAMES, spec.query.demonstrations.stages, strict=True)
    }
    change = spec.change
    is_compound = bool(change.preceding)
    metadata = {
        "encoder": encoder_name,
        "region": spec.query.region,
        "verb": "" if is_compound else change.verb,
        "noun": str(change) if is_compound else change.complement,
        "instruction": spec.instruction,
        "descriptions": spec.descriptions._asdict(),
    }
    return serialize_arrays(FILE_KIND, FORMAT_VERSION, metadata, arrays)


def parse_change_file(content: bytes, encoder_name: str, patch_probes: PatchProbes) -> WatchDraft:
    """Return the watch in a file. Raises `InvalidInput` if the file is damaged, or was taught with another encoder."""
    try:
        metadata, arrays = deserialize_arrays(FILE_KIND, FORMAT_VERSION, content)
        if metadata["encoder"] != encoder_name:
            raise InvalidInput(
                f"taught with the encoder {metadata['encoder']}, but {encoder_name} is in use; teach it again"
            )
        return _build_draft(metadata, arrays, patch_probes)
    except FormatError as error:
        raise InvalidInput(str(error)) from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InvalidInput("a damaged change file") from error


def _build_draft(metadata: Mapping[str, Any], arrays: Mapping[str, Array], patch_probes: PatchProbes) -> WatchDraft:
    descriptions = Descriptions(**{name: tuple(phrases) for name, phrases in metadata["descriptions"].items()})
    stages = [arrays[name].astype(np.float32) for name in STAGE_NAMES]
    instruction = metadata.get("instruction", "")  # Release 0.1.0 did not store it.
    _check_limits([metadata["verb"], metadata["noun"], instruction], descriptions, stages)
    demonstrations = Demonstrations(tuple(_project_patches(patches, patch_probes.basis) for patches in stages))
    region = None
    if metadata["region"]:
        left, top, right, bottom = map(float, metadata["region"])
        region = (left, top, right, bottom)
    plain_form = f"{metadata['verb']} {metadata['noun']}".strip()
    change = replace(Change.parse_name(plain_form), text=instruction)
    return WatchDraft(change, descriptions, demonstrations, region, plain_form)


def _check_limits(words: Sequence[object], descriptions: Descriptions, stages: Sequence[Float32Array]) -> None:
    texts = [*words, *(phrase for phrases in descriptions for phrase in phrases)]
    if not all(isinstance(text, str) and len(text) <= MAX_STORED_TEXT_LENGTH for text in texts):
        raise ValueError(f"each text must be a string of at most {MAX_STORED_TEXT_LENGTH} characters")
    if not all(0 < len(phrases) <= MAX_PHRASE_COUNT for phrases in descriptions):
        raise ValueError(f"each description must have 1 to {MAX_PHRASE_COUNT} phrases")
    if not all(0 < len(patches) <= MAX_STAGE_PATCH_COUNT for patches in stages):
        raise ValueError(f"each stage must have 1 to {MAX_STAGE_PATCH_COUNT} patches")


def _project_patches(patches: Float32Array, matrix: Float32Array) -> Float32Array:
    """Multiply each row's appearance by `matrix` and normalize it. Its position is unchanged."""
    return np.hstack([l2_normalize(patches[:, DESCRIPTOR_COLUMNS] @ matrix), patches[:, POSITION_COLUMNS]])
