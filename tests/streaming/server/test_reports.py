"""`ReportAction` with a whole instruction, and with a verb and a noun."""

from dataclasses import replace

import pytest

from statecast_client import AsyncClient, Kind, StatecastError, StepStatus
from support.servers import RPC_PATH_PREFIX, start_test_server


@pytest.fixture
async def client(server):
    async with AsyncClient(server.grpc_address) as client:
        await client.create_stream("bench")
        yield client


async def list_actions(client):
    return [(action.verb, action.noun) for action in (await client.get_state("bench")).history]


@pytest.mark.parametrize(
    ("instruction", "expected_actions"),
    [
        ("Put the cup in the sink.", [("put", "cup in sink")]),
        ("pick up the cup and put it in the sink", [("pick up", "cup"), ("put", "cup in sink")]),
    ],
)
async def test_an_instruction_is_parsed_as_a_watch_is_and_completes_its_step(client, instruction, expected_actions):
    procedure = await client.set_procedure("bench", f"- {instruction}")
    anticipation = await client.report_action("bench", instruction)
    assert anticipation.interpretation == procedure.steps[0].interpretation
    assert anticipation.interpretation.parts[-1].destination == "in sink"
    assert await list_actions(client) == expected_actions
    state = await client.get_state("bench")
    assert state.procedure.steps[0].status == StepStatus.STEP_STATUS_COMPLETED
    assert not state.anticipation.HasField("interpretation")


@pytest.mark.parametrize(
    "instruction",
    ["do not open the drawer", "opne the drawer", "take the cup or the plate", "open the lid and put it there"],
)
async def test_an_instruction_is_refused_as_a_watch_is(client, instruction):
    with pytest.raises(StatecastError) as watch_error:
        await client.add_watch("bench", instruction)
    with pytest.raises(StatecastError) as report_error:
        await client.report_action("bench", instruction)
    assert str(watch_error.value).startswith(str(report_error.value))
    assert await list_actions(client) == []


async def test_a_verb_needs_no_object_and_may_be_the_name_of_a_skill(client):
    for words in [("switch on",), ("look around",), ("regrip2_bolt",), ("regrip2", "the nut"), ("switch on", "tap")]:
        anticipation = await client.report_action("bench", *words)
    assert [(part.verb, part.noun) for part in anticipation.interpretation.parts] == [("switch on", "tap")]
    await client.report_action("bench", "abrir el cajón", kind=Kind.KIND_OTHER)
    assert len(await list_actions(client)) == 6


@pytest.mark.parametrize(
    ("instruction", "expected_action"),
    [("walk to the table", ("walk", "to table")), ("look at cup", ("look", "at cup")), ("stir slowly", ("stir", ""))],
)
async def test_an_instruction_needs_no_object(client, instruction, expected_action):
    await client.report_action("bench", instruction)
    assert await list_actions(client) == [expected_action]


async def test_the_reply_has_the_interpretation_even_if_a_watch_recorded_the_action(server, client, push_frames):
    await push_frames("iiiittttEEEE")
    body = {"stream": "bench", "verb": "open the drawer"}
    response = await server.http.post(RPC_PATH_PREFIX + "ReportAction", json=body)
    (part,) = (await response.json())["interpretation"]["parts"]
    assert (part["verb"], part["noun"]) == ("open", "drawer")
    assert await list_actions(client) == [("open", "drawer")]


@pytest.mark.in_process
async def test_text_that_only_a_chat_verifier_accepts_completes_its_step(models):
    instruction = "stir the soup until it boils"
    async with (
        start_test_server(replace(models, accepts_any_text=True)) as server,
        AsyncClient(server.grpc_address) as client,
    ):
        procedure = await client.set_procedure("bench", f"- {instruction}")
        anticipation = await client.report_action("bench", instruction)
        assert anticipation.interpretation == procedure.steps[0].interpretation
        assert (await client.get_state("bench")).procedure.steps[0].status == StepStatus.STEP_STATUS_COMPLETED
