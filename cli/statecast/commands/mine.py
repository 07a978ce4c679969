"""`statecast mine`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from statecast import options
from statecast.usage import check_output


def mine_changes(
    data: Annotated[Path, Argument(help="Videos, each beside its .srt or .vtt file.", exists=True, file_okay=False)],
    output: Annotated[Path | None, Option(help="The table to write. [default: DATA/changes.csv]")] = None,
    overwrite: options.Overwrite = False,
    language_model: options.LanguageModel = None,
    endpoint: options.Endpoint = None,
    device: options.Device = "auto",
) -> None:
    """List the changes that transcripts speak of, in a table that you can correct and then train on."""
    output = output or data / "changes.csv"
    check_output(output, overwrite)
    from statecast.printing import create_progress_bars, print_line
    from statecast_training.data.mining.commands import mine_changes_table

    with create_progress_bars() as progress:
        excerpts = mine_changes_table(
            data, output, progress, overwrite=overwrite, language_model=language_model, endpoint=endpoint, device=device
        )
    change_count = len({excerpt.change for excerpt in excerpts})
    print_line(f"Wrote {len(excerpts)} clips of {change_count} changes to {output}")
