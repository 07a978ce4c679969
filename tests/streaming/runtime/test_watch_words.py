from dataclasses import replace

import numpy as np
import pytest

from statecast_engines.formats.safetensors_file import serialize_arrays
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.language import Change
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.next_state_service import normalize_instruction
from support.fakes import EMBEDDING_WIDTH, FAKE_ENCODER_NAME

DESCRIPTIONS = {"initial": "a shut drawer", "transitioning": "a moving drawer", "end": "a full drawer"}
COMPOUND = "Open the drawer and put the toys in it"
REFUSED_WORDS = [
    "do not open the drawer",
    "open or close the drawer",
    "keep drawer closed",
    "abre el cajón",
    "关闭抽屉",
]


def create_change_file(verb, noun):
    descriptions = Change(verb, noun).build_descriptions()._asdict()
    metadata = {"encoder": FAKE_ENCODER_NAME, "region": None, "verb": verb, "noun": noun, "descriptions": descriptions}
    patches = np.random.default_rng(0).normal(size=(4, EMBEDDING_WIDTH + 2)).astype(np.float16)
    return serialize_arrays("change", 1, metadata, dict.fromkeys(("before", "during", "after"), patches))


def test_a_compound_has_a_spec_for_each_part(models):
    (spec,) = models.build_watch_specs([api.Watch(change=COMPOUND, region={"right": 0.5, "bottom": 1})])
    assert spec.id == "open drawer, then put toys in drawer"
    assert [(part.verb, part.noun, part.destination) for part in spec.interpretation.parts] == [
        ("open", "drawer", ""),
        ("put", "toys", "in drawer"),
    ]
    assert [(str(part.change), part.query.axis, part.query.region) for part in spec.parts] == [
        ("open drawer", "+open", (0, 0, 0.5, 1)),
        ("put toys in drawer", "", (0, 0, 0.5, 1)),
    ]


def test_a_described_compound_is_one_state_change(models):
    (spec,) = models.build_watch_specs(
        [api.Watch(change="take the toys and close the drawer", descriptions=DESCRIPTIONS)]
    )
    assert (spec.parts, spec.query.axis, len(spec.interpretation.parts)) == ((), "", 1)


@pytest.mark.parametrize("text", REFUSED_WORDS)
def test_refused_words_need_descriptions_or_teaching_and_get_no_axis(models, text):
    with pytest.raises(InvalidInput, match="give the watch descriptions or teach it"):
        models.build_watch_specs([api.Watch(change=text)])
    described_specs = models.build_watch_specs([api.Watch(change=text, descriptions=DESCRIPTIONS)])
    for spec in (*described_specs, *models.build_specs_from_arguments([text], for_teaching=True)):
        assert (spec.id, spec.query.axis, spec.interpretation.error) == (text, "", "")
        assert [(part.verb, part.noun) for part in spec.interpretation.parts] == [("", text)]


@pytest.mark.parametrize("text", ["", "...", "drawer", "x " * 101])
def test_teaching_refuses_text_that_is_not_a_name(models, text):
    with pytest.raises(InvalidInput):
        models.build_watch_specs([api.Watch(change=text)], for_teaching=True)


@pytest.mark.parametrize("text", [*REFUSED_WORDS, COMPOUND, "pull the open drawer", "put the cup in the sink"])
def test_a_change_file_keeps_its_words(models, text):
    (taught_spec,) = models.build_watch_specs([api.Watch(taught=create_change_file("open", "drawer"))])
    (spec,) = models.build_watch_specs([api.Watch(change=text)], for_teaching=True)
    content = models.serialize_change_file(replace(spec, query=taught_spec.query))
    (loaded_spec,) = models.build_watch_specs([api.Watch(taught=content)])
    assert (loaded_spec.id, loaded_spec.change, loaded_spec.descriptions) == (spec.id, spec.change, spec.descriptions)
    assert (loaded_spec.parts, loaded_spec.query.axis) == ((), "")


@pytest.mark.parametrize(
    ("verb", "noun", "expected_change"),
    [
        ("please", "open drawer", Change("open", "drawer")),
        ("open", "or close drawer", Change("", "open or close drawer")),
    ],
)
def test_a_released_change_file_keeps_its_id(models, verb, noun, expected_change):
    (spec,) = models.build_watch_specs([api.Watch(taught=create_change_file(verb, noun))])
    assert (spec.id, spec.change, spec.interpretation.error) == (f"{verb} {noun}", expected_change, "")


def test_stored_watches_keep_their_ids_and_refused_ones_have_an_error(models):
    texts = ["Please open the drawer", "Do not open the drawer", "Carving the wood", "switch the lamp on"]
    specs = models.build_watch_specs([api.Watch(change=text) for text in texts], lenient=True)
    assert [spec.id for spec in specs] == ["please open drawer", "do not open drawer", "carve wood", "switch on lamp"]
    assert [bool(spec.interpretation.error) for spec in specs] == [False, True, False, False]
    assert str(specs[0].change) == "open drawer"


def test_a_new_watch_keeps_its_id_when_it_is_stored(models):
    (spec,) = models.build_watch_specs([api.Watch(change="Please open the drawer")])
    (restored_spec,) = models.build_watch_specs([models.serialize_watch(spec)], lenient=True)
    assert restored_spec.id == spec.id == "open drawer"


def test_a_synonym_of_a_vocabulary_entry_is_encoded_separately(models):
    (close_spec,) = models.build_watch_specs([api.Watch(change="close drawer")])
    state_model = replace(models.state_model, vocabulary={close_spec.change: close_spec.query})
    models = replace(models, state_model=state_model)
    shut_change = Change.parse("shut drawer")
    assert models.build_query(close_spec.change, close_spec.descriptions) is close_spec.query
    shut_query = models.build_query(shut_change, shut_change.build_descriptions())
    assert not np.array_equal(shut_query.text_vectors, close_spec.query.text_vectors)


@pytest.mark.parametrize("text", [*REFUSED_WORDS, "Schublade öffnen", "is the drawer open?"])
def test_a_next_state_instruction_is_refused_like_a_watch(text):
    with pytest.raises(InvalidInput, match=text):
        normalize_instruction(text)


@pytest.mark.parametrize("text", ["stir", "In a large mug, melt the butter for 30 seconds or until it is liquid"])
def test_a_next_state_instruction_may_have_any_grammar(text):
    assert normalize_instruction(text) == text
