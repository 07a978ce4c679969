"""What the core's snapshot carries across a restart."""

from datetime import timedelta
from functools import partial

import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.watch_set import MAX_WATCH_COUNT
from support.rpc import get_error_code, get_state, get_watch_ids, push_script
from support.servers import start_test_server

STREAM = "bench"
OPEN_DRAWER_REPORT = api.ReportActionRequest(stream=STREAM, verb="open", noun="drawer")


@pytest.fixture
def start_server(models, tmp_path):
    """Starts a local server on the same state directory each time."""
    return partial(start_test_server, models, state_folder=tmp_path / "state")


async def get_step_statuses(server):
    return [step.status for step in (await get_state(server.rpc)).procedure.steps]


def add_watch(server, **fields):
    return server.rpc.AddWatch(api.AddWatchRequest(stream=STREAM, watch=fields))


def set_procedure(server, text):
    return server.rpc.SetProcedure(api.SetProcedureRequest(stream=STREAM, procedure=text.encode()))


async def teach_watch(server, start_seconds, end_seconds, **fields):
    interval = {"start_offset": timedelta(seconds=start_seconds), "end_offset": timedelta(seconds=end_seconds)}
    return (await server.rpc.Teach(api.TeachRequest(stream=STREAM, watch_id="fill jug", **interval, **fields))).taught


@pytest.mark.parametrize("is_reported_first", [False, True])
async def test_an_action_counts_once_across_a_restart(start_server, is_reported_first):
    async def push_opening(server):
        await push_script(server.rpc, "iiiittEE")

    async def report_opening(server):
        await server.rpc.ReportAction(OPEN_DRAWER_REPORT)

    submit_first = report_opening if is_reported_first else push_opening
    submit_second = push_opening if is_reported_first else report_opening
    async with start_server(()) as server:
        await set_procedure(server, "[open drawer, open drawer]")
        await submit_first(server)
    async with start_server(()) as server:
        await submit_second(server)
        assert len((await get_state(server.rpc)).history) == 1
        assert (await get_step_statuses(server)).count(pb.STEP_STATUS_COMPLETED) == 1
    async with start_server(()) as server:
        await report_opening(server)
        assert await get_step_statuses(server) == [pb.STEP_STATUS_COMPLETED] * 2


async def test_a_default_watch_or_procedure_that_a_client_also_sets_is_saved(start_server, tmp_path):
    (tmp_path / "steps.yaml").write_text("- fold towel")
    async with start_server(["open drawer", "cut bread"], procedure=tmp_path / "steps.yaml") as server:
        await add_watch(server, change="open the drawer")
        await set_procedure(server, "- fold towel")
    # A run with the same flags must not mark them as defaults again.
    async with start_server(["open drawer"], procedure=tmp_path / "steps.yaml") as server:
        await push_script(server.rpc, "iiii")
    async with start_server(["open door"]) as server:
        assert await get_watch_ids(server.rpc) == ["open door", "open drawer", "fold towel"]
        assert await get_step_statuses(server) == [pb.STEP_STATUS_READY]


async def test_a_default_watch_that_a_client_removed_stays_removed(start_server):
    async with start_server(["open drawer", "cut bread"]) as server:
        await push_script(server.rpc, "i")
        await server.rpc.RemoveWatch(api.RemoveWatchRequest(stream=STREAM, watch_id="open drawer"))
    async with start_server(["open drawer", "cut bread"]) as server:
        assert await get_watch_ids(server.rpc) == ["cut bread"]


async def test_saved_watches_take_precedence_over_default_watches_at_the_limit(start_server):
    watch_ids = [f"box {index}" for index in range(MAX_WATCH_COUNT)]
    async with start_server(()) as server:
        for watch_id in watch_ids:
            await add_watch(server, id=watch_id, change="open box")
    async with start_server(["open drawer"]) as server:
        assert await get_watch_ids(server.rpc) == watch_ids


async def test_adding_any_file_of_a_corrected_watch_again_changes_nothing(start_server):
    async with start_server(()) as server:
        await push_script(server.rpc, "iiiittttEEEEE____")
        original_file = await teach_watch(server, 0.9, 2)
        corrected_file = await teach_watch(server, 1, 1.75, correction=pb.PHASE_TRANSITIONING)
        await server.rpc.RemoveWatch(api.RemoveWatchRequest(stream=STREAM, watch_id="fill jug"))
        unrelated_file = await teach_watch(server, 3, 3.5)
        await server.rpc.RemoveWatch(api.RemoveWatchRequest(stream=STREAM, watch_id="fill jug"))
        await add_watch(server, taught=original_file)
        latest_file = await teach_watch(server, 0, 0.5, correction=pb.PHASE_INITIAL)
        cycle = (await get_state(server.rpc)).watches[0].cycle
        assert [(await add_watch(server, taught=file)).cycle for file in (original_file, latest_file)] == [cycle] * 2
    async with start_server(()) as server:
        assert [(await add_watch(server, taught=file)).cycle for file in (original_file, latest_file)] == [cycle] * 2
        for file in (corrected_file, unrelated_file):
            assert await get_error_code(add_watch(server, taught=file)) == "ALREADY_EXISTS"


async def test_a_compound_step_continues_with_its_next_part(start_server):
    async with start_server(()) as server:
        await set_procedure(server, "- open the drawer and put the toys in it")
        await push_script(server.rpc, "iiiittEE")
    async with start_server(()) as server:
        assert (await get_state(server.rpc)).watches[0].completed_part_count == 1
        await push_script(server.rpc, "iiiittEE")
        assert await get_step_statuses(server) == [pb.STEP_STATUS_COMPLETED]


async def test_a_completion_from_before_a_restart_satisfies_a_wait_only_once_it_is_seen_again(start_server):
    request = api.WaitForStateRequest(stream=STREAM, timeout=timedelta(0))
    async with start_server() as server:
        await add_watch(server, change="open drawer")
        await push_script(server.rpc, "iiiittEE")
    async with start_server() as server:
        assert (await server.rpc.WaitForState(request)).outcome == api.WAIT_OUTCOME_TIMED_OUT
        await push_script(server.rpc, "E")
        assert (await server.rpc.WaitForState(request)).outcome == api.WAIT_OUTCOME_REACHED
