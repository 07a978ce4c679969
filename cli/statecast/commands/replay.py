"""`statecast replay`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from statecast import options
from statecast.usage import check_output, check_suffix


def replay_files(
    files: Annotated[
        list[Path],
        Argument(
            help="Videos, directories of frames, recordings, ROS bags, or CSV tables with the columns file and watch. "
            "A file is named by its stem, or by its path if stems collide."
        ),
    ],
    watch: options.Watches = None,
    procedure: options.Procedure = None,
    json: options.Json = False,
    observations: options.Observations = False,
    expect: Annotated[
        Path | None, Option(help="Exit with 1 unless the events match this --json file or recording.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(min=0, help="Seconds by which an expected event may be early or late. [default: 0.5]")
    ] = None,
    completions_only: Annotated[
        bool, Option("--completions-only", help="With --expect, compare only the completions.")
    ] = False,
    hindsight: Annotated[bool, Option("--hindsight", help="Label a video knowing what comes later in it.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", dir_okay=False, help="Also write a page.")] = None,
    overwrite: options.Overwrite = False,
    topic: Annotated[str | None, Option(help="A bag's image topic, if it has several.")] = None,
    from_video: Annotated[bool, Option("--from-video", help="Encode a recording's images again.")] = False,
    fps: options.Fps = None,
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
    """Analyse files with no server. With no watch, name the changes that are seen."""
    check_suffix(report, options.PAGE_SUFFIXES, "--report")
    if report:
        check_output(report, overwrite, option="--report")
    from statecast.printing.replay import ReplayPrinter
    from statecast_streaming.ingest.image_sequences import attach_fps
    from statecast_streaming.offline.replay_runner import ReplayOptions, ReplayRunner
    from statecast_streaming.settings import Settings

    settings = Settings.from_flags(
        config,
        watch=watch,
        procedure=procedure,
        rate=rate,
        exact=exact,
        engine=engine,
        encoder=encoder,
        state_model=state_model,
        anticipator_model=anticipator_model,
        verifier=verifier,
        verifier_model=verifier_model,
    )
    replay_options = ReplayOptions(
        topic=topic,
        from_video=from_video,
        use_hindsight=hindsight,
        report_path=report,
        overwrite=overwrite,
        expected_events_path=expect,
        tolerance_seconds=tolerance,
        compares_completions_only=completions_only,
        has_rate_flag=rate is not None,
        has_exact_flag=bool(exact),
        has_verifier_flag=verifier is not None,
    )
    printer = ReplayPrinter(as_json=json, include_observations=observations, frame_interval_seconds=1 / settings.rate)
    paths = [attach_fps(path, fps) for path in files]
    has_succeeded = ReplayRunner(settings, replay_options, printer).replay_files(paths)
    if not has_succeeded:
        raise Exit(1)
