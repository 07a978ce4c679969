"""`statecast eval states|anticipator|next-state`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from statecast import options
from statecast.usage import reject_unused_options

eval_app = Typer(help="Score a model, beside baselines.", no_args_is_help=True)


@eval_app.command("anticipator")
def evaluate_anticipator(
    data: options.ActionData,
    model: options.EvaluatedModel = None,
    features_from: options.FeatureEncoder = None,
    ablate: Annotated[
        bool, Option("--ablate", help="Also score with streams withheld, with a noisy history, and on routines.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Score the anticipator on the `test` split, or without splits, on the videos that it was not trained on."""
    from statecast.printing import create_progress_bars
    from statecast.printing.tables import print_tables, transpose_table
    from statecast_streaming.settings import Settings
    from statecast_training.anticipation import commands

    model_path = Settings.from_flags(anticipator_model=model).anticipator_model
    with create_progress_bars() as progress:
        summary, tables = commands.evaluate_anticipator(data, features_from, model_path, ablate, progress)
    if not json:  # With one column for each metric, the tables would be wider than a terminal.
        tables = {title: transpose_table(table) for title, table in tables.items()}
    print_tables(summary, tables, as_json=json)


@eval_app.command("next-state")
def evaluate_next_state(
    data: options.StepData,
    model: options.EvaluatedModel = None,
    ablations: Annotated[bool, Option("--ablations", help="Also fit and score the paper's variants.")] = False,
    json: options.Json = False,
    engine: options.Engine = None,
    encoder: options.Encoder = None,
) -> None:
    """Score how often the true next step of the `test` split is picked from ten."""
    from statecast.printing import create_progress_bars
    from statecast.printing.tables import print_tables
    from statecast_streaming.settings import Settings
    from statecast_training.next_state.commands import evaluate_adapter

    settings = Settings.from_flags(engine=engine, encoder=encoder)
    with create_progress_bars() as progress:
        report = evaluate_adapter(data, model, ablations, settings, progress)
    print_tables(report.summary, report.tables, as_json=json)


@eval_app.command("states")
def evaluate_states(
    data: Annotated[Path, Argument(help="Labelled clips, steps with features, HowToChange or ChangeIt.")],
    model: options.EvaluatedModel = None,
    verifier: Annotated[
        bool, Option("--verifier", help="DATA is a table of episodes: score the local verifier, with --model its head.")
    ] = False,
    fold: Annotated[str | None, Option(help="Labelled clips: score only this fold.")] = None,
    split: Annotated[
        Literal["test", "val"] | None, Option(help="Steps or labelled clips: the split to score. [default: test]")
    ] = None,
    fps: options.Fps = None,
    json: options.Json = False,
    engine: options.Engine = None,
    encoder: options.Encoder = None,
    exact: options.Exact = None,
) -> None:
    """Score the state model on videos that it was not trained on, beside a clock and prompts alone."""
    from statecast.printing import create_progress_bars
    from statecast.printing.tables import print_tables
    from statecast_streaming.ingest.image_sequences import attach_fps
    from statecast_streaming.settings import LOCAL_VERIFIER, Settings
    from statecast_training.data.footage.sources import detect_data_format
    from statecast_training.states.eval_commands import evaluate_on_benchmark, evaluate_on_clips, evaluate_on_steps

    data = attach_fps(data, fps)
    if verifier:
        from statecast_training.verifier.commands import evaluate_head

        reject_unused_options("with --verifier", fold=fold, split=split)
        head_name = str(model or "")
        settings = Settings.from_flags(
            verifier=LOCAL_VERIFIER, verifier_model=head_name, engine=engine, encoder=encoder, exact=exact
        )
        with create_progress_bars() as progress:
            report = evaluate_head(data, settings, progress)
        print_tables(report.summary, report.tables, as_json=json)
        return

    data_format = detect_data_format(data)
    settings = Settings.from_flags(state_model=model, engine=engine, encoder=encoder, exact=exact)
    with create_progress_bars() as progress:
        if data_format == "steps":
            reject_unused_options("with a steps.csv", fold=fold, fps=fps, engine=engine, encoder=encoder, exact=exact)
            report = evaluate_on_steps(data, model, split or "test", progress)
        elif data_format == "videos":
            report = evaluate_on_clips(data, fold, split, settings, progress)
        else:
            reject_unused_options(f"with {data_format}", fold=fold, split=split, fps=fps)
            report = evaluate_on_benchmark(data, data_format, settings, progress)
    print_tables(report.summary, report.tables, as_json=json)
