import pytest

from statecast_streaming.errors import InvalidInput
from statecast_training.data.footage.excerpts import NO_CHANGE_PATTERN, parse_change_label
from statecast_training.data.mining.change_extraction import extract_changes_by_verb, extract_changes_with_model


@pytest.mark.parametrize("label", ["no change", "No_change", "No action", "nothing happens", "none (move cup)"])
def test_no_change_label_is_matched_and_is_not_parsed_as_a_change(label):
    assert NO_CHANGE_PATTERN.match(label)
    with pytest.raises(InvalidInput):
        parse_change_label(label)


@pytest.mark.parametrize("label", ["Do not cut the onion", "almost open drawer", "open and close the lid"])
def test_refused_label_is_neither_a_change_nor_no_change(label):
    assert not NO_CHANGE_PATTERN.match(label)
    with pytest.raises(InvalidInput, match=label):
        parse_change_label(label)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("2. Slowly pull the top drawer open", "open drawer"),
        ("Fry the onions until they are soft", "fry onions"),
        ("fold the towel twice (left to right)", "fold towel"),
        ("open lid of kettle by pressing button", "open lid"),
    ],
)
def test_duration_and_manner_are_removed_from_a_label(label, expected):
    assert str(parse_change_label(label)) == expected


@pytest.mark.parametrize(
    "sentence",
    [
        "Do not cut the onion, just peel the apple",
        "don\u2019t cut the onion but peel the apple",
        "keep peeling the apple without cutting the onion",
    ],
)
def test_negated_change_in_a_transcript_is_not_mined(sentence):
    assert [str(change) for change in extract_changes_by_verb(sentence)] == ["peel apple"]
    changes = extract_changes_with_model(lambda _: "cut onion; peel apple; no change", sentence)
    assert [str(change) for change in changes] == ["peel apple"]
