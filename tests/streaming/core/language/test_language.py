import pytest

from statecast_engines.formats.anticipator_file import KINDS
from statecast_streaming.core.language import VERBS, Change
from statecast_streaming.core.states.frame_features import STATE_AXES
from statecast_streaming.errors import InvalidInput


@pytest.mark.parametrize(
    ("text", "plain_form"),
    [
        ("Peeling the banana", "peel banana"),
        ("  PEELED   a banana. ", "peel banana"),
        ("chopping cucumber", "chop cucumber"),
        ("slicing_bread", "slice bread"),
        ("frying an egg", "fry egg"),
        ("tying my shoelace", "tie shoelace"),
        ("Switch the lamp on", "switch on lamp"),
        ("plugging in the kettle", "plug in kettle"),
        ("sautéing onions", "saute onions"),
        ("polishing shoes", "polish shoes"),
        ("carving wood", "carve wood"),
        ("skimming the broth", "skim broth"),
        ("string beans", "string beans"),
        ("sauteing_onion", "saute onion"),
        ("Put the marker into the cup.", "put marker into cup"),
        ("Close the top drawer of the left cabinet", "close top drawer of left cabinet"),
        ("pour water into the cup from the kettle", "pour water into cup from kettle"),
        ("shut the fridge", "shut fridge"),
        ("add salt and pepper", "add salt and pepper"),
    ],
)
def test_wordings_have_one_plain_form(text, plain_form):
    assert str(Change.parse(text)) == plain_form
    assert Change.parse(plain_form) == Change.parse(text)


@pytest.mark.parametrize("text", ["", "   ", "open", "open the", "...", "open " + "x" * 200])
def test_a_watch_needs_a_verb_and_an_object(text):
    with pytest.raises(InvalidInput):
        Change.parse(text)


def test_a_verb_outside_the_table_is_described_by_rule():
    polish = Change.parse("polish shoe").build_descriptions()
    unstaple = Change.parse("unstaple paper").build_descriptions()
    assert "unpolished shoe" in polish.initial
    assert polish.transitioning == ("polishing a shoe",)
    assert "polished shoe" in polish.end
    assert "stapled paper" in unstaple.initial


def test_the_verb_table_is_consistent():
    for entry in VERBS.values():
        assert entry.kind in KINDS
        assert entry.axis[1:] in ("", *STATE_AXES)
        assert entry.before != entry.after
        if entry.inverse and entry.axis:
            assert VERBS[entry.inverse].axis == {"+": "-", "-": "+"}[entry.axis[0]] + entry.axis[1:]
    assert {entry.kind for entry in VERBS.values()} == set(KINDS)
    assert {entry.inverse for entry in VERBS.values()} <= {"", *VERBS}
