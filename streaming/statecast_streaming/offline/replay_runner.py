"""Replays several files with one set of models, checks the expected events and writes the report."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import InvalidInput, StatecastError
from statecast_streaming.ingest.bag_files import is_bag
from statecast_streaming.ingest.image_sequences import warn_if_fps_unused
from statecast_streaming.ingest.urls import format_source_name, refuse_mistaken_url
from statecast_streaming.offline.expectation import Difference, find_differences, is_compared, is_completion
from statecast_streaming.offline.labelling.sources.file_lists import refuse_episode_directory
from statecast_streaming.offline.recording_verdicts import VerdictSource, select_verdict_source
from statecast_streaming.offline.replay import read_duration_seconds, replay_file, requires_image_encoder
from statecast_streaming.offline.stream_names import assign_stream_names
from statecast_streaming.offline.watch_table import WatchRow, build_row_specs, is_table, read_watch_table
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.watch_arguments import parse_watch_argument, read_procedure_argument
from statecast_streaming.settings import NO_VERIFIER, Settings
from statecast_streaming.storage.event_files import read_events
from statecast_streaming.storage.recording.reader import RecordingReader, is_recording

DEFAULT_TOLERANCE_SECONDS = 0.5

type FileReference = tuple[Path, WatchRow | None]
"""A file's path, and the table row that names it unless it is an argument."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """The flags of `statecast replay` that are not settings and do not concern printing."""

    topic: str | None = None
    from_video: bool = False
    use_hindsight: bool = False
    report_path: Path | None = None
    overwrite: bool = False
    expected_events_path: Path | None = None
    tolerance_seconds: float | None = None
    compares_completions_only: bool = False
    has_rate_flag: bool = False
    """The rate comes from a flag. Only a flag is reported as unused, never a variable or a settings file."""
    has_exact_flag: bool = False
    has_verifier_flag: bool = False


@dataclass(frozen=True)
class ReplayInput:
    """A file that can be opened. `duration_seconds` is None if the file does not state it."""

    path: Path
    stream_name: str
    duration_seconds: float | None
    watch_rows: list[WatchRow] = field(default_factory=list)
    """The table rows that name the file."""


class ReplayListener(Protocol):
    """Receives the output of a `ReplayRunner`."""

    def handle_events(self, replay_input: ReplayInput, events: Iterator[pb.Event]) -> None:
        """Consume all of one file's `events`. Iteration runs the replay, and raises if the file is damaged."""

    def handle_error(self, message: str) -> None:
        """Report that a file could not be read, or that a table's row is refused. `message` names which."""

    def handle_difference(self, difference: Difference) -> None:
        """Report a missing or unexpected event."""


class ReplayRunner:
    """One run of `statecast replay`."""

    def __init__(self, settings: Settings, options: ReplayOptions, listener: ReplayListener) -> None:
        self._settings = settings
        self._options = options
        self._listener = listener
        self._has_failed = False
        # Only the events that the report or the comparison needs.
        self._retained_events: dict[Path, list[pb.Event]] = {}

    def replay_files(self, paths: Sequence[Path]) -> bool:
        """Return whether every file was read completely and gave the expected events, with no failed verification.

        A table among `paths` stands for the files that it names. Neither an unreadable file nor a refused row stops
        the others. An invalid option or a malformed table raises before any model is loaded.
        """
        settings = self._settings
        options = self._options
        for watch_argument in settings.watch:
            parse_watch_argument(watch_argument, accepts_any_text=settings.has_chat_verifier)
        procedure = read_procedure_argument(settings.procedure, accepts_any_text=settings.has_chat_verifier)
        if options.use_hindsight and procedure:
            raise InvalidInput("--hindsight labels watches, and follows no procedure")
        expected_events = None
        if options.expected_events_path:
            expected_events = list(filter(is_compared, read_events(options.expected_events_path)))
        inputs = self._open_inputs(self._expand_tables(paths))
        if not inputs:
            return False

        input_paths = [replay_input.path for replay_input in inputs]
        needs_images = options.from_video or any(requires_image_encoder(path, settings.encoder) for path in input_paths)
        self._warn_of_unused_flags(input_paths, needs_images)
        verdict_sources = {replay_input.path: self._select_verdict_source(replay_input) for replay_input in inputs}
        needs_verifier = VerdictSource.VERIFIER in verdict_sources.values()
        if options.has_verifier_flag and settings.verifier != NO_VERIFIER and not needs_verifier:
            log.warning("--verifier has no effect: it needs a watch, and a recording keeps its recorded verdicts")
        # The local verifier encodes images, even where a recording supplies the features.
        with Models.load(
            settings, needs_images=needs_images or needs_verifier, needs_verifier=needs_verifier, is_live=False
        ) as models:
            rows_by_file = [replay_input.watch_rows for replay_input in inputs]
            specs_by_file = build_row_specs(models, rows_by_file, settings.watch, self._report_error)
            for replay_input, watches in zip(inputs, specs_by_file, strict=True):
                if replay_input.watch_rows and not watches and not procedure:
                    continue  # All of its rows were refused.
                with self._catch_file_error(replay_input.path, next(iter(replay_input.watch_rows), None)):
                    events = self._generate_events(
                        replay_input, models, watches, procedure, verdict_sources[replay_input.path]
                    )
                    self._listener.handle_events(replay_input, self._retain_events(replay_input.path, events))

        if expected_events is not None:
            self._compare_events(expected_events, compare_names=len(inputs) > 1)
        if options.report_path:
            from statecast_streaming.offline.report import write_report  # Deferred: it imports Jinja.

            write_report(options.report_path, list(self._retained_events.items()), options.overwrite)
        return not self._has_failed

    def _report_error(self, message: str) -> None:
        self._listener.handle_error(message)
        self._has_failed = True

    @contextmanager
    def _catch_file_error(self, path: Path, watch_row: WatchRow | None) -> Iterator[None]:
        """Report any error that reading `path` raises, with the line of `watch_row` if a table names the file."""
        try:
            yield
        except BrokenPipeError:  # Standard output was closed, which is not an error in the file.
            raise
        except Exception as error:
            source_name = format_source_name(path)
            message = str(error) if isinstance(error, StatecastError) else f"{type(error).__name__}: {error}"
            if source_name not in message:
                message = f"{source_name}: {message}"
            self._report_error(str(watch_row.row.make_error(message)) if watch_row else message)

    def _expand_tables(self, paths: Sequence[Path]) -> list[FileReference]:
        """Return `paths` with each table replaced by its rows."""
        has_common_watches = bool(self._settings.watch or self._settings.procedure)
        references: list[FileReference] = []
        for path in paths:
            if not is_table(path):
                references.append((path, None))
                continue
            refuse_mistaken_url(path)
            watch_rows = read_watch_table(path, self._report_error, requires_watch=not has_common_watches)
            references += [(watch_row.path, watch_row) for watch_row in watch_rows]
        return references

    def _open_inputs(self, references: Sequence[FileReference]) -> list[ReplayInput]:
        """Return the files that can be opened, without duplicates."""
        first_rows: dict[Path, WatchRow | None] = {}
        for path, watch_row in references:
            first_rows.setdefault(path, watch_row)
        durations: dict[Path, float | None] = {}
        recorded_names: dict[Path, str] = {}
        for path, watch_row in first_rows.items():
            with self._catch_file_error(path, watch_row):
                refuse_mistaken_url(path)
                refuse_episode_directory(path)
                if self._options.use_hindsight and (is_recording(path) or is_bag(path)):
                    raise InvalidInput(f"--hindsight reads only video files, and {path} is a recording or a bag")
                durations[path] = read_duration_seconds(path, self._options.topic)
                if is_recording(path):
                    recorded_names[path] = RecordingReader(path).stream_name
        # Unreadable files are named too, so that the other files' names do not depend on which are readable.
        stream_names = assign_stream_names(first_rows, recorded_names)
        inputs_by_name: dict[str, ReplayInput] = {}
        for path, watch_row in references:
            if path not in durations:
                continue
            stream_name = stream_names[path]
            if stream_name in inputs_by_name and not watch_row:
                log.warning("%s is given more than once, and is replayed once", path)
            replay_input = inputs_by_name.setdefault(stream_name, ReplayInput(path, stream_name, durations[path]))
            if watch_row:
                replay_input.watch_rows.append(watch_row)
        return list(inputs_by_name.values())

    def _select_verdict_source(self, replay_input: ReplayInput) -> VerdictSource:
        settings = self._settings
        path = replay_input.path
        has_watches = bool(settings.watch or settings.procedure or replay_input.watch_rows)
        if is_recording(path):
            from_video = self._options.from_video or requires_image_encoder(path, settings.encoder)
            reader = RecordingReader(path)
            return select_verdict_source(reader, settings, has_added_watches=has_watches, from_video=from_video)
        return VerdictSource.VERIFIER if has_watches and settings.verifier != NO_VERIFIER else VerdictSource.NONE

    def _warn_of_unused_flags(self, paths: Sequence[Path], needs_images: bool) -> None:
        options = self._options
        recording_paths = [path for path in paths if is_recording(path)]
        has_bag = any(is_bag(path) for path in paths if path not in recording_paths)
        if options.tolerance_seconds is not None and not options.expected_events_path:
            log.warning("--tolerance has no effect without --expect")
        if options.compares_completions_only and not options.expected_events_path:
            log.warning("--completions-only has no effect without --expect")
        warn_if_fps_unused(paths)
        if options.overwrite and not options.report_path:
            log.warning("--overwrite has no effect without --report")
        if options.topic is not None and not has_bag:
            log.warning("--topic has no effect, as no input is a ROS bag")
        if options.from_video and not recording_paths:
            log.warning("--from-video has no effect, as no input is a recording")
        if options.has_rate_flag and recording_paths:
            log.warning("--rate has no effect on a recording, which keeps its analysed frames")
        if options.has_exact_flag and not needs_images:
            log.warning("--exact has no effect on a recording without --from-video")

    def _generate_events(
        self,
        replay_input: ReplayInput,
        models: Models,
        watches: Sequence[WatchSpec],
        procedure: bytes | None,
        verdict_source: VerdictSource,
    ) -> Iterator[pb.Event]:
        rate = self._settings.rate
        if verdict_source is not VerdictSource.VERIFIER:
            models = replace(models, verifier=None)
        if self._options.use_hindsight:
            from statecast_streaming.offline.hindsight import replay_with_hindsight  # Deferred: it imports torch.

            return replay_with_hindsight(replay_input.path, models, watches, rate, stream_name=replay_input.stream_name)
        return replay_file(
            replay_input.path,
            models,
            watches,
            rate,
            procedure=procedure,
            topic=self._options.topic,
            from_video=self._options.from_video,
            verdict_source=verdict_source,
            stream_name=replay_input.stream_name,
        )

    def _retain_events(self, path: Path, events: Iterator[pb.Event]) -> Iterator[pb.Event]:
        """Yield `events` unchanged, and store those that the report or the comparison needs."""
        for event in events:
            if self._options.report_path or (self._options.expected_events_path and is_compared(event)):
                self._retained_events.setdefault(path, []).append(event)
            yield event

    def _compare_events(self, expected_events: Sequence[pb.Event], *, compare_names: bool) -> None:
        actual_events = [event for events in self._retained_events.values() for event in events]
        if self._options.compares_completions_only:
            expected_events = list(filter(is_completion, expected_events))
            actual_events = list(filter(is_completion, actual_events))
        tolerance_seconds = self._options.tolerance_seconds
        if tolerance_seconds is None:
            tolerance_seconds = DEFAULT_TOLERANCE_SECONDS
        differences = find_differences(expected_events, actual_events, tolerance_seconds, compare_names=compare_names)
        for difference in differences:
            self._listener.handle_difference(difference)
            self._has_failed = True
