"""Reads Ego4D's hands-and-objects annotations, fho_main.json, with the filters of OSCA's section 3.

The fields of the pydantic models are Ego4D's JSON keys.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import ijson
from pydantic import BaseModel, FiniteFloat, ValidationError

from statecast_engines.formats.anticipator_file import KINDS
from statecast_streaming.core.anticipation.actions import Action, ActionRecord, ActionSource
from statecast_streaming.errors import InvalidInput

MIN_BOX_AREA_PIXELS = 100
METADATA_FILE_NAME = "ego4d.json"
# The official test set has no labels, so the paper evaluates on the validation set.
SPLITS_BY_OFFICIAL_SPLIT = {"train": "train", "val": "test"}


class _BoxSize(BaseModel):
    width: float
    height: float


class _Box(BaseModel):
    object_type: str
    structured_noun: str | None = None
    freeform_noun: str | None = None
    bbox: _BoxSize | None = None


class _Frame(BaseModel):
    frame_type: str
    boxes: list[_Box] | None = None


class _CriticalFrames(BaseModel):
    pnr_frame: int | None = None
    """The frame number of the point of no return, at which the state change begins."""


class _NarratedAction(BaseModel):
    start_sec: FiniteFloat
    end_sec: FiniteFloat
    is_valid_action: bool = True
    is_rejected: bool = False
    is_invalid_annotation: bool = False
    structured_verb: str | None = None
    freeform_verb: str | None = None
    state_transition: str | None = None
    critical_frames: _CriticalFrames | None = None
    frames: list[_Frame] | None = None

    def get_object_boxes(self, *frame_types: str) -> list[_Box]:
        """Return the boxes of the changing object in the frames of `frame_types`."""
        frames = (frame for frame in self.frames or () if frame.frame_type in frame_types)
        return [box for frame in frames for box in frame.boxes or () if box.object_type == "object_of_change"]


class _Interval(BaseModel):
    narrated_actions: list[_NarratedAction]


class _AnnotatedVideo(BaseModel):
    video_uid: str
    annotated_intervals: list[_Interval]


class _VideoMetadata(BaseModel):
    video_uid: str
    split_fho: str | None = None


def read_ego4d(path: Path, split: str) -> Iterator[tuple[str, list[ActionRecord]]]:
    """Yield the video's id and the actions of each annotated interval in `split`, which is `train` or `test`.

    Splits come from the ego4d.json beside `path`. Without that file, every third video is in `test`.
    """
    official_splits = _read_official_splits(path.with_name(METADATA_FILE_NAME))
    for index, video in enumerate(_read_videos(path, _AnnotatedVideo)):
        default_split = "test" if index % 3 == 1 else "train"
        video_split = official_splits.get(video.video_uid) if official_splits else default_split
        if video_split != split:
            continue
        for interval in video.annotated_intervals:
            try:
                records = list(_filter_actions(interval))
            except InvalidInput as error:
                raise InvalidInput(f"{path}, video {video.video_uid}: {error}") from error
            if records:
                yield video.video_uid, records


def _read_official_splits(metadata_path: Path) -> dict[str, str | None]:
    if not metadata_path.exists():
        return {}
    videos = _read_videos(metadata_path, _VideoMetadata)
    return {video.video_uid: SPLITS_BY_OFFICIAL_SPLIT.get(video.split_fho or "") for video in videos}


def _read_videos[Video: BaseModel](path: Path, video_class: type[Video]) -> Iterator[Video]:
    """Parse the array `videos` incrementally, because the whole file takes gigabytes."""
    video_count = 0
    try:
        with path.open("rb") as file:
            for video in ijson.items(file, "videos.item", use_float=True):
                video_count += 1
                yield video_class.model_validate(video)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    except ijson.JSONError as error:
        raise InvalidInput(f"{path} is not whole JSON in UTF-8 with no byte-order mark") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        raise InvalidInput(f"{path}, video {video_count}: {field_path}: {first_error['msg']}") from error
    if not video_count:
        raise InvalidInput(f"{path} lists no `videos`; of Ego4D's files, give fho_main.json")


def _filter_actions(interval: _Interval) -> Iterator[ActionRecord]:
    """Yield the valid actions. A state change also needs a visible object, and a PNR frame that is in order."""
    last_pnr_frame = -1
    for narration in sorted(interval.narrated_actions, key=lambda narration: narration.start_sec):
        verb = _parse_word(narration.structured_verb, narration.freeform_verb)
        if not verb or not narration.is_valid_action or narration.is_rejected or narration.is_invalid_annotation:
            continue
        kind = _parse_kind(narration.state_transition)
        if kind != "none":
            pnr_frame = narration.critical_frames.pnr_frame if narration.critical_frames else None
            if pnr_frame is None or pnr_frame < last_pnr_frame or not _is_object_visible(narration):
                continue
            last_pnr_frame = pnr_frame
        boxes = narration.get_object_boxes("pre_frame", "pnr_frame", "post_frame")
        noun = next(filter(None, (_parse_word(box.structured_noun, box.freeform_noun) for box in boxes)), "")
        action = Action.parse(verb, noun, kind, lenient=True)
        yield ActionRecord(action, narration.start_sec, narration.end_sec, ActionSource.REPORTED)


def _is_object_visible(narration: _NarratedAction) -> bool:
    """Return whether the object has a large enough box before and after the change. An occluded object has none."""

    def is_large_enough(box: _Box) -> bool:
        return box.bbox is not None and box.bbox.width * box.bbox.height >= MIN_BOX_AREA_PIXELS

    return all(
        any(map(is_large_enough, narration.get_object_boxes(frame_type))) for frame_type in ("pre_frame", "post_frame")
    )


def _parse_word(structured: str | None, freeform: str | None) -> str:
    """Return the taxonomy's word without its synonyms, as in `take_(pick,_grab,_get)`, or else the free-form word."""
    word = (structured or "").partition("(")[0].strip("_[] ")
    if word.lower() in ("", "other"):
        return (freeform or "").strip(" ._-")
    return word


def _parse_kind(state_transition: str | None) -> str:
    match = re.search("[a-z]+", (state_transition or "").lower())
    kind = match[0] if match else "none"
    if kind not in KINDS:
        raise InvalidInput(f"state_transition is {state_transition!r}, not one of {', '.join(KINDS)}")
    return kind
