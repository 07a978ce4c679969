"""Refits the shipped models on public data, and cross-validates them. docs/training.md describes DATA."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from statecast_training.release.activation_ranges import calibrate_encoder
from statecast_training.release.anticipator import refit_anticipator
from statecast_training.release.next_state import refit_next_state
from statecast_training.release.state_model import (
    cross_validate_state_model,
    refit_hindsight_network,
    refit_state_model,
)
from statecast_training.release.verifier_head import evaluate_shipped_head, refit_verifier_head

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


@app.command("refit")
def refit_models(data: Path) -> None:
    """Write every shipped model into the package."""
    with Progress() as progress:
        refit_anticipator(data, progress)
        print(json.dumps(refit_next_state(data, progress), indent=1))
        refit_state_model(data, progress)
        refit_hindsight_network(data, progress)
        refit_verifier_head(data, progress)


@app.command("refit-verifier")
def refit_verifier(data: Path) -> None:
    """Write the head of the local verifier."""
    with Progress() as progress:
        refit_verifier_head(data, progress)


@app.command("evaluate-verifier")
def evaluate_verifier(data: Path) -> None:
    """Score the cascade, beside the estimator alone, on labs that the head was not fitted on."""
    with Progress(transient=True) as progress:
        report = evaluate_shipped_head(data, progress)
    print(json.dumps(report.tables, indent=1))


@app.command("refit-hindsight")
def refit_hindsight(data: Path) -> None:
    """Write the bidirectional network of the shipped state model, without changing the causal one."""
    with Progress() as progress:
        refit_hindsight_network(data, progress)


@app.command("cross-validate")
def run_cross_validation(
    data: Path,
    keep: Annotated[Path | None, typer.Option(help="Store each fold's model here, and reuse existing ones.")] = None,
    exact: bool = False,
) -> None:
    """Score each fold of DATA/clips with a state model that was trained on none of its locations."""
    with Progress(transient=True) as progress:
        metrics = cross_validate_state_model(data, keep, progress, exact=exact)
    print(json.dumps(metrics, indent=1))


@app.command("calibrate")
def calibrate_activations(data: Path) -> None:
    """Measure the default encoder's activation ranges for int8. Refit afterwards."""
    calibrate_encoder(data)


if __name__ == "__main__":
    app()
