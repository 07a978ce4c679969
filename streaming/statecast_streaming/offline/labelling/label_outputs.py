"""The files that a labelling run writes when it ends."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from statecast_streaming.offline.labelling.checkpoint import Checkpoint
from statecast_streaming.offline.labelling.label_report import render_label_report
from statecast_streaming.offline.labelling.label_tables import write_label_table, write_progress_table
from statecast_streaming.storage.outputs import stage_output


@dataclass(frozen=True, kw_only=True)
class LabelOutputs:
    """A path of None is not written. `overwrite` is as for `stage_output`."""

    table_path: Path | None = None
    progress_path: Path | None = None
    report_path: Path | None = None
    overwrite: bool = False

    def write_files(self, source_name: str, checkpoint: Checkpoint) -> None:
        """Write every file before any appears, so that an interrupted run leaves none that blocks resuming."""
        with ExitStack() as stack:
            if self.table_path:
                staged_path = stack.enter_context(stage_output(self.table_path, self.overwrite))
                write_label_table(staged_path, self.table_path.suffix, checkpoint.read_labels())
            if self.progress_path:
                staged_path = stack.enter_context(stage_output(self.progress_path, self.overwrite))
                write_progress_table(staged_path, self.progress_path.suffix, checkpoint.read_episodes())
            if self.report_path:
                staged_path = stack.enter_context(stage_output(self.report_path, self.overwrite))
                staged_path.write_bytes(render_label_report(source_name, checkpoint.read_labels()))
