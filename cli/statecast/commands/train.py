"""`statecast train states|anticipator|next-state`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option, Typer

from statecast import options
from statecast.usage import check_output, reject_unused_options

if TYPE_CHECKING:
    from statecast_streaming.settings import Settings
    from statecast_training.states.train_commands import VideoTrainingResult

CUES = ("words", "movement", "model")
PSEUDO_LABEL_WARNING = (
    "It passed the check, but that rests on pseudo-labels, and it may still be worse than the model you had. "
    "Score both with `statecast eval states` on a few labelled clips before you give it as --state-model."
)
NO_COMPARISON_WARNING = (
    "It was not compared with the model you had: that needs two places or videos, one of them new to that model. "
    "Score both with `statecast eval states` on other labelled clips before you give it as --state-model."
)
# By whether the head did worse than its base on held-out places, which is unknown with only one place.
HEAD_RECOMMENDATIONS = {
    False: "Use it with --verifier-model.",
    True: "Warning: it did worse on the check than the head you had, so keep using that.",
    None: "It was not compared with the head you had: that needs two places. Give it as --verifier-model.",
}

train_app = Typer(help="Fit a model on your own data.", no_args_is_help=True)


@train_app.command("anticipator")
def train_anticipator(
    data: options.ActionData,
    output: options.ModelOutput,
    features_from: options.FeatureEncoder = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit the anticipator on the `train` split. Without splits, one video in seven is held out."""
    check_output(output, overwrite)
    from statecast.printing import create_progress_bars
    from statecast_training.anticipation import commands

    with create_progress_bars() as progress:
        commands.train_anticipator(data, features_from, output, overwrite, progress)


@train_app.command("next-state")
def train_next_state(
    data: options.StepData,
    output: options.ModelOutput,
    overwrite: options.Overwrite = False,
    engine: options.Engine = None,
    encoder: options.Encoder = None,
) -> None:
    """Fit the next-state adapter on the `train` split, and its score's weights on `val`."""
    check_output(output, overwrite)
    from statecast.printing import create_progress_bars
    from statecast_streaming.settings import Settings
    from statecast_training.next_state.commands import train_adapter

    settings = Settings.from_flags(engine=engine, encoder=encoder)
    with create_progress_bars() as progress:
        train_adapter(data, output, overwrite, settings, progress)


@train_app.command("states")
def train_states(
    data: Annotated[Path, Argument(help="Videos with labels, a table, directories or transcripts; or a benchmark.")],
    output: options.ModelOutput,
    overwrite: options.Overwrite = False,
    verifier: Annotated[
        bool, Option("--verifier", help="DATA is a table of successes and failures: fit the local verifier's head.")
    ] = False,
    base: Annotated[Path | None, Option(help="The model to start from. [default: the shipped one]")] = None,
    scratch: Annotated[bool, Option("--scratch", help="Start from no model.")] = False,
    heads: Annotated[
        Literal["shared", "verb", "change"] | None,
        Option(help="One head for all, or also one for each verb or change. [default: shared]"),
    ] = None,
    only: Annotated[str | None, Option(metavar="VERB", help="Fit a model for this verb alone.")] = None,
    cue: Annotated[
        list[str] | None, Option(metavar="|".join(CUES), help="What pseudo-labels rest on. Repeatable. [default: all]")
    ] = None,
    tau: Annotated[float | None, Option(help="The threshold for background. [default: searched for]")] = None,
    delta: Annotated[float | None, Option(min=0, max=1, help="The lead that a state needs. Give both.")] = None,
    ordering: Annotated[bool, Option(help="Drop pseudo-labels that are out of order.")] = True,
    temporal: Annotated[bool, Option(help="Attend to other frames. Without it, --scratch is implied.")] = True,
    objects: Annotated[bool, Option(help="Use object features. Without them, --scratch is implied.")] = True,
    without_fold: Annotated[str | None, Option(help="Leave out this fold. With no --base, implies --scratch.")] = None,
    known_only: Annotated[bool, Option("--known-only", help="ChangeIt: only the open-world known split.")] = False,
    fps: options.Fps = None,
    steps: Annotated[int | None, Option(min=10, help="Training steps.")] = None,
    language_model: options.LanguageModel = None,
    endpoint: options.Endpoint = None,
    device: options.Device = "auto",
    json: options.Json = False,
    engine: options.Engine = None,
    encoder: options.Encoder = None,
) -> None:
    """Fit the state model on your own videos, with or without labels. Run it again to resume."""
    from statecast_streaming.ingest.image_sequences import attach_fps

    data = attach_fps(data, fps)
    if verifier:
        condition = "with --verifier"
        reject_unused_options(condition, scratch=scratch, heads=heads, only=only, cue=cue, tau=tau, delta=delta)
        reject_unused_options(condition, no_ordering=not ordering, no_temporal=not temporal, no_objects=not objects)
        reject_unused_options(condition, without_fold=without_fold, known_only=known_only, steps=steps, encoder=encoder)
        reject_unused_options(condition, language_model=language_model, endpoint=endpoint, device=device != "auto")
        _train_verifier_head(data, output, base, engine, overwrite=overwrite, as_json=json)
        return
    from_scratch = scratch or not (temporal and objects)
    if base and from_scratch:
        raise BadParameter("a model fitted from scratch has none", param_hint="--base")
    if (tau is None) != (delta is None):
        raise BadParameter("give both --tau and --delta, or neither")
    if not set(cue or ()) <= set(CUES):
        raise BadParameter(f"choose from {', '.join(CUES)}", param_hint="--cue")
    check_output(output, overwrite)
    from statecast.printing import create_progress_bars
    from statecast.printing.tables import print_tables
    from statecast_streaming.settings import Settings
    from statecast_training.data.footage.sources import detect_data_format
    from statecast_training.states import train_commands
    from statecast_training.states.pseudo_labels import LabelThresholds
    from statecast_training.training_loop import select_device

    select_device(device)  # An unavailable device raises before any video is encoded.
    data_format = detect_data_format(data)
    pseudo_label_flags = {"cue": cue, "tau": tau, "delta": delta, "no_ordering": not ordering}
    if data_format != "ChangeIt":
        reject_unused_options("unless DATA is ChangeIt", known_only=known_only)
    if data_format == "steps":
        condition = "with a steps.csv"
        reject_unused_options(condition, base=base, heads=heads, no_temporal=not temporal, no_objects=not objects)
        reject_unused_options(condition, only=only, without_fold=without_fold, fps=fps, **pseudo_label_flags)
        reject_unused_options(
            condition, language_model=language_model, endpoint=endpoint, engine=engine, encoder=encoder
        )
        with create_progress_bars() as progress:
            train_commands.train_on_steps(data, output, overwrite, steps, device, progress)
        _print_saved_model(output, "Score it with `statecast eval states`.")
        print_tables({"worse": None}, {}, as_json=json)
        return

    settings = Settings.from_flags(engine=engine, encoder=encoder, state_model=base)
    training_options = train_commands.VideoTrainingOptions(
        has_explicit_base=base is not None,
        from_scratch=from_scratch,
        head_mode=heads,
        only_verb=only,
        cues=cue,
        thresholds=None if tau is None or delta is None else LabelThresholds(tau, delta),
        enforce_order=ordering,
        use_temporal_attention=temporal,
        use_patch_features=objects,
        held_out_fold=without_fold,
        known_only=known_only,
        step_count=steps,
        language_model=language_model,
        endpoint=endpoint,
        device=device,
    )
    try:
        with create_progress_bars() as progress:
            training_result = train_commands.train_on_videos(data, output, settings, training_options, progress)
    except train_commands.MissingInitialModelError as error:
        raise BadParameter(str(error), param_hint="--cue") from error
    except train_commands.UnusedPseudoLabelOptionsError:
        reject_unused_options("when no video needs pseudo-labels", **pseudo_label_flags)
        raise
    result = training_result.fine_tuning_result
    tables = {"check": result.held_out_metrics} if result.held_out_metrics else {}
    print_tables({"worse": result.is_worse_than_baseline}, tables, as_json=json)
    train_commands.save_model(
        output, result.state_file.to_bytes(), overwrite=overwrite, is_regression=result.is_regression
    )
    _print_saved_model(output, _select_recommendation(training_result, settings))


def _train_verifier_head(
    table_path: Path, output_path: Path, base_path: Path | None, engine: str | None, *, overwrite: bool, as_json: bool
) -> None:
    check_output(output_path, overwrite)
    from statecast.printing import create_progress_bars
    from statecast.printing.tables import print_tables
    from statecast_streaming.settings import LOCAL_VERIFIER, Settings
    from statecast_training.states.train_commands import save_model
    from statecast_training.verifier.commands import train_head

    settings = Settings.from_flags(verifier=LOCAL_VERIFIER, verifier_model=str(base_path or ""), engine=engine)
    with create_progress_bars() as progress:
        result = train_head(table_path, settings, progress)
    print_tables({"worse": result.is_worse}, {"check": result.metrics} if result.metrics else {}, as_json=as_json)
    save_model(output_path, result.head.file.to_bytes(), overwrite=overwrite, is_regression=bool(result.is_worse))
    _print_saved_model(output_path, HEAD_RECOMMENDATIONS[result.is_worse])


def _select_recommendation(training_result: VideoTrainingResult, settings: Settings) -> str:
    result = training_result.fine_tuning_result
    if result.is_worse_than_baseline:
        return f"Warning: it did worse on the check than {settings.state_model}, so keep using that."
    if training_result.has_baseline and not result.held_out_metrics:
        return NO_COMPARISON_WARNING
    if training_result.has_baseline and "cues" in result.state_file.training:
        return PSEUDO_LABEL_WARNING
    return "Use it with --state-model."


def _print_saved_model(output_path: Path, recommendation: str) -> None:
    from statecast.printing import create_text, stderr_console

    stderr_console.print(create_text(f"Wrote {output_path}. {recommendation}"))
