"""Measures the precision and recall of mining on the sentences in mining.csv, beside matching known verbs.

The sentences and their labels are model-written. `;` separates changes, and `|` separates wordings of one change.
"""

import json
from pathlib import Path

import typer

from statecast_streaming.core.language import Change
from statecast_streaming.storage.table_columns import Columns
from statecast_streaming.storage.tables import Row, read_table
from statecast_training.data.mining.miner import NO_MODEL, ChangeMiner


def matches_label(change: Change, label: str) -> bool:
    """Return whether `change` has the verb of one of the label's wordings, and a noun that contains its noun."""
    wordings = map(Change.parse, label.split("|"))
    return any(change.verb == wording.verb and wording.noun in change.noun.split() for wording in wordings)


def evaluate_miner(miner: ChangeMiner, rows: list[Row]) -> dict[str, object]:
    """Return precision and recall in percent, and the number of changes that were extracted."""
    correct_count = 0
    extracted_count = 0
    expected_count = 0
    for row in rows:
        changes = miner.extract_changes(row["sentence"])
        labels = list(filter(None, row["changes"].split(";")))
        correct_count += sum(any(matches_label(change, label) for change in changes) for label in labels)
        extracted_count += len(changes)
        expected_count += len(labels)
    return {
        "precision": round(100 * correct_count / max(1, extracted_count), 1),
        "recall": round(100 * correct_count / expected_count, 1),
        "named": extracted_count,
    }


def main(language_model: str | None = None, endpoint: str | None = None, split: str = "test") -> None:
    """Print the metrics of a language model and of verb matching, on one split of mining.csv."""
    table = read_table(Path(__file__).with_suffix(".csv"), Columns(("sentence",), ("split", "changes")))
    rows = [row for row in table if row["split"] == split]
    miners = {"language model": ChangeMiner(language_model, endpoint), "known verbs": ChangeMiner(NO_MODEL)}
    print(json.dumps({name: evaluate_miner(miner, rows) for name, miner in miners.items()}))


if __name__ == "__main__":
    typer.run(main)
