"""`statecast teach`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from statecast import options
from statecast.usage import check_output


def teach_change(
    change: Annotated[str, Argument(help="A change in words, or a .change file to refine.")],
    clip: Annotated[list[Path], Option(help="A video of the change. Repeat, each with its own times, for several.")],
    starts: Annotated[list[float], Option(help="Seconds into the clip at which the change starts.")],
    ends: Annotated[list[float], Option(help="Seconds into the clip at which it is done.")],
    output: Annotated[Path, Option(help="The .change file to write.")],
    correction: Annotated[
        options.PhaseName | None,
        Option(help="The span shows no whole change: the object was in this phase throughout."),
    ] = None,
    fps: options.Fps = None,
    overwrite: options.Overwrite = False,
    engine: options.Engine = None,
    encoder: options.Encoder = None,
    exact: options.Exact = None,
    state_model: options.StateModel = None,
) -> None:
    """Make a .change file from one or a few demonstrations."""
    if not len(clip) == len(starts) == len(ends):
        raise BadParameter("give one --starts and one --ends for each --clip")
    if output.suffix.lower() != ".change":
        raise BadParameter("the name must end in .change", param_hint="--output")
    # A .change file that is refined in place keeps its demonstrations, so that needs no --overwrite.
    overwrite = overwrite or (Path(change).is_file() and output.exists() and output.samefile(change))
    check_output(output, overwrite)
    from statecast.printing import print_line
    from statecast.printing.descriptions import describe_interpretation
    from statecast_streaming.core.states.demonstrations import AFTER, BEFORE, DURING
    from statecast_streaming.ingest.image_sequences import attach_fps, check_frame_rates
    from statecast_streaming.offline.teaching import ClipInterval, create_change_file
    from statecast_streaming.settings import Settings

    settings = Settings.from_flags(engine=engine, encoder=encoder, exact=exact, state_model=state_model)
    clip_paths = [attach_fps(path, fps) for path in clip]
    check_frame_rates(clip_paths)
    intervals = [ClipInterval(*values) for values in zip(clip_paths, starts, ends, strict=True)]
    stages_by_phase = {"initial": BEFORE, "transitioning": DURING, "end": AFTER}
    corrected_stage = stages_by_phase[correction] if correction else None
    spec = create_change_file(settings, change, intervals, output, corrected_stage=corrected_stage, overwrite=overwrite)
    print_line(f"Taught {spec.change}. Use it with --watch {output}")
    if description := describe_interpretation(spec.interpretation):
        print_line(f"{spec.change}: {description}")
