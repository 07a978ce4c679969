"""Watches and procedure steps with a verifier that reads any text."""

import pytest

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.stream_serializer import StreamSerializer, deserialize_snapshot
from statecast_streaming.storage.procedure_file import parse_procedure
from support.verifiers import add_scripted_verifier

IDS_BY_TEXT = {
    "Öffne  die Schublade": "öffne die schublade",
    "把杯子放进水槽": "把杯子放进水槽",
    "Aufräumen": "aufräumen",
    "make sure that nothing is left on the table": "make sure that nothing is left on the table",
    "Is the drawer open?": "is the drawer open?",
}
PROCEDURE = """
- Öffne die Schublade
- change: 把杯子放进水槽
  after: Öffne die Schublade
- Close the drawer, please
""".encode()


@pytest.fixture
def chat_models(models):
    return add_scripted_verifier(models, accepts_any_text=True)


@pytest.mark.parametrize(("text", "expected_id"), IDS_BY_TEXT.items())
def test_refused_text_is_a_literal_only_with_such_a_verifier(models, chat_models, text, expected_id):
    (spec,) = chat_models.build_specs_from_arguments([text])
    assert (spec.id, spec.change.instruction, spec.interpretation.error) == (expected_id, text, "")
    assert [(part.verb, part.noun) for part in spec.interpretation.parts] == [("", expected_id)]
    with pytest.raises(InvalidInput, match="--verifier URL"):
        add_scripted_verifier(models).build_specs_from_arguments([text])


def test_text_that_is_misread_as_english_keeps_its_words(chat_models):
    (spec,) = chat_models.build_specs_from_arguments(["Hand waschen"])
    assert (spec.change.verb, spec.change.instruction) == ("hand", "Hand waschen")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no word"),
        ("?!", "has no word"),
        ("水" * 201, "longer than 200"),
        ("\ufdfa" * 20, "longer than 200"),
        ("öffne \x1b[2J", "control character"),
        ("steps.yaml", "file name"),
    ],
)
def test_text_that_is_no_sentence_is_still_refused(models, chat_models, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        chat_models.build_watch_specs([api.Watch(change=text)])
    with pytest.raises(InvalidInput) as failure:
        models.build_watch_specs([api.Watch(change=text)])
    assert "--verifier" not in str(failure.value)


def test_steps_keep_their_text_and_are_named_by_it():
    steps = parse_procedure(PROCEDURE, accepts_any_text=True).steps
    assert [(step.id, step.change.instruction, step.after_ids) for step in steps] == [
        ("öffne die schublade", "Öffne die Schublade", ()),
        ("把杯子放进水槽", "把杯子放进水槽", ("öffne die schublade",)),
        ("close drawer", "Close the drawer, please", ("把杯子放进水槽",)),
    ]
    with pytest.raises(InvalidInput, match=r"line 2: .*--verifier URL"):
        parse_procedure(PROCEDURE)


def test_stored_literals_survive_a_restart_with_another_verifier(models, chat_models):
    stream = chat_models.create_stream("kitchen")
    stream.add_watch(*chat_models.build_specs_from_arguments(["Is the drawer open?"]))
    stream.set_procedure(chat_models.build_procedure_spec(parse_procedure(PROCEDURE, accepts_any_text=True)))
    saved_stream = StreamSerializer(chat_models).serialize_stream(stream)
    for current_models, has_error in ((models, True), (chat_models, False)):
        stream = current_models.create_stream("kitchen")
        stream.restore_snapshot(deserialize_snapshot(current_models, saved_stream))
        saved_stream = StreamSerializer(current_models).serialize_stream(stream)
        errors = {state.watch_id: bool(state.interpretation.error) for state in saved_stream.watches}
        assert errors["is the drawer open?"] == has_error
        assert bool(saved_stream.procedure.steps[0].interpretation.error) == has_error
    assert stream.get_watch_spec("is the drawer open?").change.instruction == "Is the drawer open?"
    assert stream.get_watch_spec("öffne die schublade").change.instruction == "Öffne die Schublade"
