"""Decides where the verdicts come from when a recording is replayed."""

import logging
from contextlib import suppress
from enum import Enum, auto

from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.settings import NO_VERIFIER, Settings
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader, TruncatedRecordingError

log = logging.getLogger(__name__)


class VerdictSource(Enum):
    """What confirms the completions of a replayed recording."""

    RECORDING = auto()
    """The recorded verdicts, or the estimator alone if the server had no verifier. An added watch gets no verdict."""
    VERIFIER = auto()
    """`Models.verifier`, on the recording's images. The recorded verdicts are ignored."""
    NONE = auto()
    """The estimator alone. The recorded verdicts are ignored."""


def select_verdict_source(
    reader: RecordingReader, settings: Settings, *, has_added_watches: bool, from_video: bool
) -> VerdictSource:
    """Return the source of a replay's verdicts, and log any limitation. A procedure counts as added watches."""
    if not (has_added_watches or from_video):
        return VerdictSource.RECORDING
    if settings.verifier == NO_VERIFIER:
        return VerdictSource.NONE
    if not (reader.verifier_name or from_video):
        log.info("%s was recorded with no verifier, so the state model alone decides", reader.path)
        return VerdictSource.RECORDING
    if not _has_images(reader):
        if not from_video:  # With `from_video`, the replay raises an error for the missing images.
            log.warning(
                "%s holds no image to verify, so an added watch or step cannot reach END. "
                "For the state model's unconfirmed answers, add --verifier none",
                reader.path,
            )
        return VerdictSource.RECORDING
    return VerdictSource.VERIFIER if has_added_watches or _has_watches(reader) else VerdictSource.NONE


def _has_images(reader: RecordingReader) -> bool:
    with suppress(TruncatedRecordingError):
        return next(reader.read_messages(*layout.IMAGE_TOPICS), None) is not None
    return False


def _has_watches(reader: RecordingReader) -> bool:
    with suppress(TruncatedRecordingError):
        for command in reader.read_messages(layout.COMMANDS_TOPIC):
            assert isinstance(command, Command)
            if command.WhichOneof("action") in ("add_watch", "teach_new", "set_procedure", "restore"):
                return True
    return False
