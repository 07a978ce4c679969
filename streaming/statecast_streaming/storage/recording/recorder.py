"""Starts the recordings of one server."""

import logging
import re
import time
from collections.abc import Mapping

from statecast_engines.formats.state_file import StateFile
from statecast_streaming.settings import Settings
from statecast_streaming.storage.feature_codec import find_codec
from statecast_streaming.storage.model_files import read_model_file
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.quota import DiskQuota
from statecast_streaming.storage.recording.writer import Recording

MAX_FILE_PREFIX_LENGTH = 40

log = logging.getLogger(__name__)


class Recorder:
    """Creates recordings in the directory `settings.record`, where they share one quota.

    `model_metadata` identifies the models and is stored in each file. It must have the key "encoder".
    """

    def __init__(self, settings: Settings, model_metadata: Mapping[str, str]) -> None:
        assert settings.record
        self._directory = settings.record
        self._quota = DiskQuota(settings.record, settings.record_limit_gb)
        self._includes_images = not settings.record_features_only
        self._metadata = {"version": str(layout.FORMAT_VERSION), "rate": str(settings.rate), **model_metadata}
        # The live core reads the stored features, so a transform fitted for other patch probes would cost accuracy.
        state_file = read_model_file(settings.state_model, StateFile.from_bytes)
        self._codec = find_codec(model_metadata["encoder"], state_file)
        if not self._codec:
            log.info("Features are recorded uncompressed: no transform is shipped for this encoder and state model")

    def start_recording(self, stream_name: str, initial_sequence: int) -> Recording:
        """Start recording a stream whose event sequence number is `initial_sequence`. It does not block."""
        prefix = re.sub(r"[^\w-]+", "_", stream_name).strip("_-")[:MAX_FILE_PREFIX_LENGTH] or "stream"
        path_stem = self._directory / f"{prefix}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
        metadata = {"stream": stream_name, "sequence": str(initial_sequence), **self._metadata}
        return Recording(path_stem, metadata, self._quota, self._codec, includes_images=self._includes_images)

    def has_capacity(self) -> bool:
        """Return whether a stopped recording may restart. It blocks on the disk, and recreates a deleted directory."""
        return self._quota.has_restart_margin()
