import pytest

from statecast_streaming.core.language import parse_question
from statecast_streaming.errors import InvalidInput


@pytest.mark.parametrize(
    ("text", "expected_plain_form"),
    [
        ("Is the drawer open now?", "open drawer"),
        ("the drawer is fully closed", "close drawer"),
        ("is the towel folded", "fold towel"),
        ("is the paper torn", "tear paper"),
        ("is the light on?", "turn on light"),
        ("is the lid off?", "remove lid"),
        ("is the charger plugged in", "plug in charger"),
        ("is the glass full of water", "fill glass with water"),
        ("is the cup in the sink?", "put cup in sink"),
        ("is the sliced apple on the kitchen counter", "put sliced apple on kitchen counter"),
        ("is the cup in the top left drawer", "put cup in top left drawer"),
        ("is the bottle on the ground", "put bottle on ground"),
        ("is the cup on the table empty?", "empty cup on table"),
        ("is the open drawer empty", "empty open drawer"),
        ("is there a cup in the sink", "put cup in sink"),
        ("is the marker out of the cup", "take marker out of cup"),
        ("is the cup in the gripper", "pick up cup"),
        ("has the drawer been opened?", "open drawer"),
        ("did the robot pick up the cup?", "pick up cup"),
        ("make sure that the door is locked", "lock door"),
        ("make sure to close the drawer", "close drawer"),
        ("pick up the cup that is on the table", "pick up cup on table"),
        ("Open the drawer and put the toys in it", "open drawer, then put toys in drawer"),
    ],
)
def test_a_state_gives_the_change_that_leads_to_it(text, expected_plain_form):
    change = parse_question(text)
    assert (str(change), change.instruction) == (expected_plain_form, text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("is the drawer not open?", "is negated"),
        ("isn't the drawer open?", "is negated"),
        ("nothing is on the table", "is negated"),
        ("did the robot not open the drawer?", "is negated"),
        ("is the drawer half open?", "incomplete"),
        ("is the drawer being opened?", "incomplete"),
        ("is the cup almost in the sink?", "incomplete"),
        ("is the drawer open or closed?", "alternatives"),
        ("is the drawer open and the cup in it?", "several"),
        ("close the drawer if it is open", "condition"),
        ("is the cup red?", "names no state"),
        ("is the cup in the sink dirty?", "names no state"),
        ("is anything on the table?", "names no state"),
        ("is there slowly", "names no state"),
        ("where is the cup?", "question"),
        ("ist die Schublade offen?", "not English"),
        ("is the drawer " + "very " * 40 + "open", "longer than 200"),
    ],
)
def test_other_questions_are_refused_with_the_cause(text, cause):
    with pytest.raises(InvalidInput) as failure:
        parse_question(text)
    assert cause in str(failure.value)
