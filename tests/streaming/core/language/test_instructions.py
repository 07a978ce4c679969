import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from statecast_streaming.core.language import Change, parse_verb
from statecast_streaming.errors import InvalidInput
from support.paths import REPOSITORY_ROOT


@pytest.mark.parametrize(
    "text",
    [
        "please open the drawer",
        "Slowly open the drawer",
        "1. open drawer",
        "1. Slowly open the drawer, please",
        "Step 3: open drawer",
        "01_open_drawer",
        "- (a) Open the drawer!",
        "Could you pull the drawer open?",
        "pull open the drawer",
        "Would you mind opening the drawer for me? Thanks",
        "I\u2019d like you to briskly open up the drawer all the way",
        "the robot opens the drawer",
        "\uff4f\uff50\uff45\uff4e\u00a0the\u200b drawer",
    ],
)
def test_politeness_adverbs_and_numbering_are_dropped(text):
    change = Change.parse(text)
    assert (change.verb, change.complement, change.entry.axis) == ("open", "drawer", "+open")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Could you pull the top drawer open?", ("open", "top drawer", "", "")),
        ("push the drawer shut", ("close", "drawer", "", "")),
        ("shut off the tap", ("turn off", "tap", "", "")),
        ("put the cup in the sink", ("put", "cup", "", "in sink")),
        ("put the cup down next to the plate", ("put down", "cup", "", "next to plate")),
        ("set the mug aside", ("set aside", "mug", "", "")),
        ("do the dishes", ("do", "dishes", "", "")),
        ("take the lid off", ("take off", "lid", "", "")),
        ("take the lid off the pot", ("take", "lid", "off pot", "")),
        ("move the cup on the left from the tray to the mat", ("move", "cup on left", "from tray", "to mat")),
        ("turn off the third switch from the left", ("turn off", "third switch from left", "", "")),
        ("use the sponge to wipe the plate", ("wipe", "plate with sponge", "", "")),
        ("add 1.5 cups of finely chopped onion", ("add", "1.5 cups of finely chopped onion", "", "")),
        ("add salt and pepper", ("add", "salt and pepper", "", "")),
        ("mix the oil and the vinegar", ("mix", "oil and vinegar", "", "")),
        ("pick up the black and white cup", ("pick up", "black and white cup", "", "")),
        ("open the baby\u2019s bottle", ("open", "baby's bottle", "", "")),
        ("stop the washing machine", ("stop", "washing machine", "", "")),
        ("spiralize the zucchini", ("spiralize", "zucchini", "", "")),
        ("slice the jalapeño", ("slice", "jalapeño", "", "")),
    ],
)
def test_a_simple_instruction_gives_verb_object_source_and_destination(text, expected):
    change = Change.parse(text)
    (part,) = change.to_interpretation().parts
    assert (part.verb, part.noun, part.source, part.destination) == expected
    assert change.parts == (change,)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Open the drawer and put the toys in it", ["open drawer", "put toys in drawer"]),
        ("Open the drawer. Put the toys in.", ["open drawer", "put toys in drawer"]),
        ("1. open drawer 2. close drawer", ["open drawer", "close drawer"]),
        ("pick up the cup and the plate", ["pick up cup", "pick up plate"]),
        ("open the drawer as well as the fridge", ["open drawer", "open fridge"]),
        ("put the cup and the fork in the sink", ["put cup in sink", "put fork in sink"]),
        ("put the cup in the sink and the fork on the mat", ["put cup in sink", "put fork on mat"]),
        ("peel and chop the onion", ["peel onion", "chop onion"]),
        ("pick up the cup and put on the table", ["pick up cup", "put cup on table"]),
        ("switch on the kettle then switch it off again", ["switch on kettle", "switch off kettle"]),
        ("put the pen in the drawer and close it", ["put pen in drawer", "close drawer"]),
        ("take the jar from the shelf and open it", ["take jar from shelf", "open jar"]),
        ("open the door, take the pen and close it", ["open door", "take pen", "close door"]),
        ("take the cup and the fork and wash them", ["take cup", "take fork", "wash cup", "wash fork"]),
    ],
)
def test_a_compound_instruction_gives_its_parts_with_pronouns_resolved(text, expected):
    change = Change.parse(text)
    assert [str(part) for part in change.parts] == expected
    assert Change.parse(str(change)) == change
    assert change != change.parts[-1]
    assert (change.entry.axis, change.get_inverse()) == ("", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("do not open the drawer", "is negated"),
        ("never open drawer", "is negated"),
        ("don\u2019t open the drawer", "is negated"),
        ("dont_open_drawer", "is negated"),
        ("avoid opening the drawer", "is negated"),
        ("open the drawer without touching the cup", "is negated"),
        ("no change", "is negated"),
        ("🚫 open drawer", "contains the symbol"),
        ("keep drawer closed", "asks for a state to last"),
        ("leave the drawer closed", "asks for a state to last"),
        ("hold the door open", "asks for a state to last"),
        ("stop opening the drawer", "the start or the end of an activity"),
        ("关闭抽屉", "is not English"),
        ("abre el cajón", "is not English"),
        ("pour le lait", "is not English"),
        ("Schublade öffnen", '"schublade" where an English verb must be'),
        ("opne drawer", "did you mean 'open'"),
        ("put it in the sink", 'does not say what "it" refers to; name it'),
        ("put the toys in it", 'does not say what "it" refers to'),
        ("put the bottle in the fridge and close it", 'whether to close "bottle" or "fridge"'),
        ("pick up the cup and water bottle", '"water" can be a noun or a verb'),
        ("salt and pepper", "needs a verb and an object"),
        ("put on the table", "needs a verb and an object"),
        ("make sure the drawer is closed", "is a question or a check"),
        ("is the drawer open?", "is a question or a check"),
        ("do you see the drawer?", "is a question or a check"),
        ("open the drawer and do that again", "describes a state or asks a question"),
        ("the drawer is open", "describes a state"),
        ("check drawer closed", "describes a state"),
        ("close the drawer after you put the toys in", 'joined by "then"'),
        ("open or close the drawer", "has alternatives"),
        ("open/close the drawer", "has alternatives"),
        ("close the drawer if it is open", "has a condition"),
        ("fry the egg until brown", "has a condition"),
        ("fold the towel twice", "a time or a count"),
        ("stir the soup for 2 minutes", "a time or a count"),
        ("open the drawer halfway", "an incomplete change"),
        ("almost close the drawer", "an incomplete change"),
        ("open drawer close drawer", "has a second verb"),
        ("grasp cable left put into box", "has a second verb"),
        ("press the button to open the door", "has a second verb"),
        ("close the top and bottom drawers", "names two objects"),
        ("drawer.change", "is a file name"),
        (" then ".join(["open box"] * 9), "more than 8 actions"),
    ],
)
def test_words_that_cannot_be_tracked_are_refused_with_the_cause(text, message):
    with pytest.raises(InvalidInput, match=message):
        Change.parse(text)
    literal = Change.parse_stored(text)
    assert message in literal.to_interpretation().error
    assert (literal.verb, literal.entry.axis, literal.get_inverse()) == ("", "", None)


WORDS = "open put take use to the it them and then , in off of from drawer toys water top me shut slowly 1. with"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join) | st.text(max_size=20))
@settings(max_examples=500, deadline=None)
def test_any_text_is_refused_or_has_a_plain_form_that_parses_to_it(text):
    change = Change.parse_stored(text)
    reparsed = Change.parse_stored(str(change))
    assert reparsed == change
    assert change.error or str(reparsed) == str(change)


def test_the_text_for_the_encoder_includes_the_destination():
    descriptions = Change.parse("Put the marker in the mug").build_descriptions()
    assert descriptions.transitioning == ("putting a marker in mug",)
    assert descriptions.end[1] == "put down marker in mug"


def test_a_verb_alone_is_lemmatized():
    assert [parse_verb(text) for text in ("Chopping", "switching on", "wrung")] == ["chop", "switch on", "wring"]


def test_the_built_in_vocabulary_parses_to_itself_without_the_dictionary():
    script = """
import sys
from statecast_streaming.core.language import Change
from statecast_training.states.vocabulary import VOCABULARY
for change in VOCABULARY:
    assert Change.parse(str(change)).build_descriptions() == change.build_descriptions()
print("lemminflect" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_the_documented_examples_are_parsed_as_documented():
    page = (REPOSITORY_ROOT / "docs" / "watches.md").read_text()
    accepted_section, refused_section = page.split("## How words are read")[1].split("### ")[:2]
    plain_forms = dict(re.findall(r"^\| (.+) \| `(.+)` \|$", accepted_section, re.MULTILINE))
    refused_texts = re.findall(r"^\| [^|`]+ \| `([^`]+)` \|", refused_section, re.MULTILINE)
    assert (len(plain_forms), len(refused_texts)) == (9, 11)
    assert {text: str(Change.parse(text)) for text in plain_forms} == plain_forms
    assert all(Change.parse_stored(text).error for text in refused_texts)
