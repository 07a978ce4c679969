"""A stream's actions, with those that are both reported and seen counted once."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from statecast_engines.formats.anticipator_file import MAX_HISTORY_LENGTH
from statecast_proto.durations import create_duration
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.anticipation.actions import API_KINDS, ActionRecord, ActionSource
from statecast_streaming.core.anticipation.anticipator import Anticipator

# A report and an action seen in the video can be the same action if they are this close.
SAME_ACTION_SECONDS = 10
STATE_HISTORY_LENGTH = 16
"""The number of actions in `StreamState.history`."""


class HistoryEntry(NamedTuple):
    """An action as it is saved."""

    action_record: ActionRecord
    awaits_confirmation: bool
    """Whether a report of a watched action, or a sighting of a reported one, would still count as the same action."""


class _UnconfirmedRecord(NamedTuple):
    action_record: ActionRecord
    offset: float
    """The media time in seconds from which `SAME_ACTION_SECONDS` is measured."""


class ActionHistory:
    """The latest `MAX_HISTORY_LENGTH` actions. Offsets are media time in seconds."""

    def __init__(self, anticipator: Anticipator | None) -> None:
        self.records: deque[ActionRecord] = deque(maxlen=MAX_HISTORY_LENGTH)
        self._anticipator = anticipator
        self._unconfirmed: deque[_UnconfirmedRecord] = deque(maxlen=MAX_HISTORY_LENGTH)
        """Reports that have not been seen, and completions that have not been reported."""

    def add_record(self, record: ActionRecord) -> pb.Action | None:
        """Add an action and return its message, or return None if it confirms one that is already recorded."""
        for unconfirmed in self._unconfirmed:
            if _is_confirmation(record, unconfirmed):
                self._unconfirmed.remove(unconfirmed)
                return None
        recognised_indices = [
            index for index, existing in enumerate(self.records) if existing.source == ActionSource.RECOGNISED
        ]
        if recognised_indices and _is_report_of(record, self.records[recognised_indices[-1]]):
            return self._replace_recognised(recognised_indices[-1], record)
        self.records.append(record)
        if record.source != ActionSource.RECOGNISED:
            self._unconfirmed.append(_UnconfirmedRecord(record, record.offset))
        return record.to_message()

    def get_recent_messages(self) -> list[pb.Action]:
        """Return the last `STATE_HISTORY_LENGTH` actions, oldest first."""
        return [record.to_message() for record in list(self.records)[-STATE_HISTORY_LENGTH:]]

    def create_snapshot(self, offset: float) -> tuple[HistoryEntry, ...]:
        """Return every action as of `offset`."""
        awaiting_ids = {
            id(unconfirmed.action_record)
            for unconfirmed in self._unconfirmed
            if offset - unconfirmed.offset <= SAME_ACTION_SECONDS
        }
        return tuple(HistoryEntry(record, id(record) in awaiting_ids) for record in self.records)

    def restore_snapshot(self, entries: Sequence[HistoryEntry], offset: float = 0) -> None:
        """Continue at `offset`. Confirmation periods restart there, because no client could report during downtime."""
        for entry in entries:
            self.records.append(entry.action_record)
            if entry.awaits_confirmation:
                self._unconfirmed.append(_UnconfirmedRecord(entry.action_record, offset))

    def build_anticipation(self) -> pb.Anticipation:
        """Run the anticipator on the history. With no anticipator, return an empty message."""
        if self._anticipator is None:
            return pb.Anticipation()
        forecast = self._anticipator.predict_next_action(self.records)
        p10, p50, p90 = (create_duration(round(seconds, 3)) for seconds in forecast.gap_percentile_seconds)
        last_start_offset = self.records[-1].start_offset if self.records else None
        return pb.Anticipation(
            kinds=[
                pb.KindProbability(kind=API_KINDS[kind], probability=round(probability, 4))
                for kind, probability in sorted(forecast.kind_probabilities.items(), key=lambda item: -item[1])
            ],
            history_length=len(self.records),
            is_prior=not self.records,
            actions=[
                pb.ActionProbability(verb=verb, noun=noun, kind=API_KINDS[kind], probability=round(probability, 4))
                for (verb, noun, kind), probability in forecast.action_probabilities
            ],
            time_to_next=pb.Percentiles(p10=p10, p50=p50, p90=p90),
            last_action_offset=None if last_start_offset is None else create_duration(last_start_offset),
            used_video=forecast.used_video,
        )

    def _replace_recognised(self, index: int, report: ActionRecord) -> pb.Action:
        """Take the action from the report. Unless that has an explicit start, keep the recognised start and frames."""
        if not _has_explicit_start(report):
            recognised = self.records[index]
            report = replace(report, start_offset=recognised.start_offset, mean_embedding=recognised.mean_embedding)
        self.records[index] = report
        message = report.to_message()
        message.replaces_recognised = True
        return message


def _is_confirmation(record: ActionRecord, unconfirmed: _UnconfirmedRecord) -> bool:
    earlier = unconfirmed.action_record
    if record.source == ActionSource.RECOGNISED:
        return _is_report_of(earlier, record)
    is_exactly_one_reported = (earlier.source == ActionSource.REPORTED) != (record.source == ActionSource.REPORTED)
    # Measured to the start, because the action may have taken minutes.
    start_offset = record.offset if record.start_offset is None else min(record.start_offset, record.offset)
    is_close = start_offset - unconfirmed.offset <= SAME_ACTION_SECONDS
    return is_exactly_one_reported and is_close and earlier.action.to_change() == record.action.to_change()


def _is_report_of(report: ActionRecord, recognised: ActionRecord) -> bool:
    """Return whether `report` is a report of the same interval of video as `recognised`, whatever their words."""
    if report.source != ActionSource.REPORTED or report.start_offset is None or recognised.start_offset is None:
        return False
    max_delay_seconds = 0 if _has_explicit_start(report) else SAME_ACTION_SECONDS
    return recognised.start_offset - SAME_ACTION_SECONDS <= report.start_offset <= recognised.offset + max_delay_seconds


def _has_explicit_start(report: ActionRecord) -> bool:
    return report.start_offset != report.offset
