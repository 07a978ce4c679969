import pytest

from statecast_streaming.core.anticipation.actions import Action
from statecast_streaming.core.language import Change
from statecast_streaming.errors import InvalidInput


def test_the_kind_defaults_to_that_of_the_verb():
    assert Action.parse("Turning-off", "the Tap") == ("turn off", "tap", "deactivate")
    assert Action.parse("cut", "power", "deactivate").kind == "deactivate"


@pytest.mark.parametrize(
    ("verb", "noun", "step_text"),
    [
        ("Please pull", "the drawer open", "open drawer"),
        ("shut", "drawer", "Close the drawer"),
        ("turn-on", "the lamp", "switch the lamp on"),
        ("placed", "the cup into the sink", "put cup in sink"),
        ("took", "the pen out of the mug", "take pen from mug"),
    ],
)
def test_a_report_with_different_wording_equals_its_step(verb, noun, step_text):
    assert {Action.parse(verb, noun).to_change()} == {Change.parse(step_text)}


def test_a_report_equals_the_watched_change_with_its_words():
    assert Action.parse("put", "the cup in the sink") == Action.from_change(Change.parse("put the cup in the sink"))
    assert Action.parse("put", "cup in sink").to_change() != Change.parse("put cup on sink")
    assert Action.parse("taking") == ("take", "", "remove")


@pytest.mark.parametrize(
    ("verb", "noun", "message"),
    [
        ("do not open", "drawer", "is negated"),
        ("open", "no drawer", "is negated"),
        ("open", "the drawer and the fridge", "report each one separately"),
        ("abrir", "gaveta", "where an English verb must be"),
        ("abre", "el cajón", "is not English.*give the action's kind"),
        ("", "open drawer", "needs a verb"),
    ],
)
def test_a_report_is_refused_like_a_watch(verb, noun, message):
    with pytest.raises(InvalidInput, match=message):
        Action.parse(verb, noun)


def test_a_report_may_name_a_skill_but_no_negation():
    assert Action.parse("regrip2", "the bolt") == ("regrip2", "bolt", "other")
    assert Action.parse("校准", "flange", "none") == ("校准", "flange", "none")
    with pytest.raises(InvalidInput, match="is negated"):
        Action.parse("never open", "drawer", "other")


def test_a_stored_report_keeps_its_refused_words():
    assert Action.parse("pick up", "the cup or plate", lenient=True) == ("pick up", "cup or plate", "remove")
