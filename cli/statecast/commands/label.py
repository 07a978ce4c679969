"""`statecast label`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from statecast import options
from statecast.usage import check_output, check_suffix

if TYPE_CHECKING:
    from statecast_streaming.offline.labelling.episodes import Episode
    from statecast_streaming.offline.labelling.labeller import LabelOptions
    from statecast_streaming.offline.labelling.run_loop import TaskRunner
    from statecast_streaming.settings import Settings

TABLE_SUFFIXES = (".csv", ".parquet")
INDEX_RANGE_PATTERN = re.compile(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?")
MAX_SELECTED_EPISODE_COUNT = 1_000_000


def label_source(
    source: Annotated[
        Path,
        Argument(help="A LeRobot data set, a CSV table with the columns file and watch, a directory, or one video."),
    ],
    watch: options.Watches = None,
    teach: Annotated[
        list[str] | None,
        Option(
            metavar="0,3|FILE", help="Successful episodes to learn their task from: indices, or a file. Repeatable."
        ),
    ] = None,
    camera: Annotated[
        list[str] | None, Option(metavar="KEY", help="A data set's camera or a bag's topic. Repeatable. [default: all]")
    ] = None,
    episodes: Annotated[
        str | None, Option(metavar="0,3,10-20", help="Only these episodes of a data set. A range includes its end.")
    ] = None,
    fps: options.Fps = None,
    json: options.Json = False,
    output: Annotated[Path | None, Option(metavar="FILE.csv|.parquet", help="Write a row for each label.")] = None,
    progress: Annotated[
        Path | None, Option(metavar="FILE.csv|.parquet", help="Write each frame's progress, from 0 to 1.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page with images, least certain episodes first.")
    ] = None,
    overwrite: options.Overwrite = False,
    workers: Annotated[int | None, Option(help="Spread the episodes over this many Ray actors.")] = None,
    cluster: options.Cluster = None,
    rate: options.Rate = None,
    engine: options.Engine = None,
    encoder: options.Encoder = None,
    exact: options.Exact = None,
    state_model: options.StateModel = None,
    anticipator_model: options.AnticipatorModel = None,
    verifier: options.Verifier = None,
    verifier_model: options.VerifierModel = None,
    config: options.Config = None,
) -> None:
    """Give each episode an outcome. With no watch, use its own task. The same command resumes an interrupted run."""
    episode_indices = None if episodes is None else parse_episode_indices(episodes, "--episodes")
    check_suffix(output, TABLE_SUFFIXES, "--output")
    check_suffix(progress, TABLE_SUFFIXES, "--progress")
    check_suffix(report, options.PAGE_SUFFIXES, "--report")
    from statecast.printing import print_error
    from statecast.printing.labels import describe_summary, print_labels
    from statecast_streaming.ingest.image_sequences import attach_fps
    from statecast_streaming.offline.labelling.checkpoint import open_checkpoint
    from statecast_streaming.offline.labelling.fingerprints import compute_run_key
    from statecast_streaming.offline.labelling.label_outputs import LabelOutputs
    from statecast_streaming.offline.labelling.labeller import LabelOptions
    from statecast_streaming.offline.labelling.run_loop import label_episodes
    from statecast_streaming.offline.labelling.sources.demonstrations import select_demonstrations
    from statecast_streaming.offline.labelling.sources.loading import open_source
    from statecast_streaming.settings import Settings

    settings = Settings.from_flags(
        config,
        watch=watch,
        workers=workers,
        cluster=cluster,
        rate=rate,
        engine=engine,
        encoder=encoder,
        exact=exact,
        state_model=state_model,
        anticipator_model=anticipator_model,
        verifier=verifier,
        verifier_model=verifier_model,
    )
    _check_settings(settings, for_teaching=bool(teach))
    source = attach_fps(source, fps)
    cameras = camera or []
    episode_source = open_source(source, watches=settings.watch, cameras=cameras, episode_indices=episode_indices)
    output_paths = {"--output": output, "--progress": progress, "--report": report}
    _check_output_paths(output_paths, overwrite, source, episode_source.directory)
    outputs = LabelOutputs(table_path=output, progress_path=progress, report_path=report, overwrite=overwrite)
    demonstrations: tuple[Episode, ...] = ()
    if teach:  # A demonstration need not be among `--episodes`.
        full_source = open_source(source, watches=settings.watch, cameras=cameras) if episodes else episode_source
        demonstrations = select_demonstrations(full_source.read_episodes(), _parse_episode_names(teach, source))
    label_options = LabelOptions(
        includes_progress=bool(progress), includes_images=bool(report), demonstrations=demonstrations
    )
    run_key = compute_run_key(settings, label_options, (str(source.resolve()), cameras, episode_indices, fps))

    with _open_task_runner(settings, label_options) as run_tasks, open_checkpoint(run_key) as checkpoint:
        labelled_episodes = label_episodes(episode_source.read_episodes(), checkpoint, run_tasks)
        summary = print_labels(labelled_episodes, episode_source.episode_count, as_json=json)
        outputs.write_files(source.resolve().name, checkpoint)
    if not json:
        print(describe_summary(summary))
    if summary.failure_count:
        print_error(
            f"labelling failed for {summary.failure_count} of the labels, which are cannot_tell; "
            "to retry only those, run the command again with --overwrite"
        )
        raise Exit(1)


def parse_episode_indices(text: str, option: str) -> list[int]:
    """Return the distinct indices of a list such as `0,3,10-20`, sorted. Raises a usage error for `option`."""
    indices: set[int] = set()
    for item in text.split(","):
        match = INDEX_RANGE_PATTERN.fullmatch(item)
        index_range = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not index_range:
            raise BadParameter(f"{item!r} is not an index or an ascending range; give 0,3,10-20", param_hint=option)
        if len(indices) + len(index_range) > MAX_SELECTED_EPISODE_COUNT:
            raise BadParameter(f"it selects more than {MAX_SELECTED_EPISODE_COUNT:,} episodes", param_hint=option)
        indices.update(index_range)
    return sorted(indices)


def _parse_episode_names(arguments: Iterable[str], source: Path) -> set[int | Path]:
    """Return what the values of `--teach` name: indices if `source` is a data set, and otherwise files."""
    from statecast_streaming.offline.labelling.sources.lerobot_info import is_data_set

    if not is_data_set(source):
        return set(map(Path, arguments))
    return {index for argument in arguments for index in parse_episode_indices(argument, "--teach")}


def _check_settings(settings: Settings, *, for_teaching: bool) -> None:
    """Raise `InvalidInput` for every fault that can be found without a model."""
    from statecast_streaming.runtime.verification.loading import validate_verifier_settings
    from statecast_streaming.runtime.watch_arguments import parse_watch_argument

    settings.validate_cluster()
    validate_verifier_settings(settings)
    for argument in settings.watch:
        parse_watch_argument(argument, for_teaching=for_teaching, accepts_any_text=settings.has_chat_verifier)


def _check_output_paths(
    paths_by_option: Mapping[str, Path | None], overwrite: bool, source: Path, data_set_directory: Path | None
) -> None:
    """Raise a usage error for an output that is in the data set, is the source or another output, or is unwritable."""
    arguments_by_path = {source.resolve(): "SOURCE"}
    for option, path in paths_by_option.items():
        if path is None:
            continue
        target = path.resolve()
        if data_set_directory and target.is_relative_to(data_set_directory):
            raise BadParameter(f"{path} is inside the data set {data_set_directory}; give another", param_hint=option)
        if target in arguments_by_path:
            raise BadParameter(f"{path} is also given as {arguments_by_path[target]}", param_hint=option)
        arguments_by_path[target] = option
        check_output(path, overwrite, option=option)


@contextmanager
def _open_task_runner(settings: Settings, label_options: LabelOptions) -> Iterator[TaskRunner]:
    """Load a labeller in this process, or start the Ray actors that each load one."""
    from statecast_streaming.offline.labelling.labeller import open_labeller
    from statecast_streaming.offline.labelling.run_loop import open_task_handler

    open_handler = partial(open_task_handler, partial(open_labeller, options=label_options))
    if settings.workers:
        from statecast_streaming.cluster.task_pool import start_task_pool

        with start_task_pool(settings, open_handler) as pool:
            yield pool.run_tasks
    else:
        with open_handler(settings) as handle_task:
            yield lambda tasks: ((task, handle_task(task)) for task in tasks)
