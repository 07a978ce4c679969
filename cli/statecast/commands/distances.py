"""`statecast distances`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from statecast import options


def print_distances(
    data: Annotated[Path, Argument(help="Videos with labels, a table or a directory for each change.")],
    verb: Annotated[str, Argument(help="Compare the objects of this verb.")],
    phase: Annotated[options.PhaseName, Option(help="Compare them in this phase.")] = "transitioning",
    fps: options.Fps = None,
    json: options.Json = False,
    engine: options.Engine = None,
    encoder: options.Encoder = None,
    state_model: options.StateModel = None,
) -> None:
    """Print the matrix of distances between the objects that undergo one verb."""
    from statecast.printing import create_progress_bars
    from statecast.printing.tables import print_tables
    from statecast_streaming.ingest.image_sequences import attach_fps
    from statecast_streaming.settings import Settings
    from statecast_training.states.retrieval.commands import PHASE_INDICES, compute_distance_matrix

    settings = Settings.from_flags(engine=engine, encoder=encoder, state_model=state_model)
    data = attach_fps(data, fps)
    with create_progress_bars() as progress:
        distance_matrix = compute_distance_matrix(data, verb, PHASE_INDICES[phase], settings, progress)
    print_tables({}, {"distances": distance_matrix}, as_json=json)
