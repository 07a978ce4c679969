"""A stream's inputs are applied in order by its actor, and its exceptions affect no other stream."""

import asyncio
import threading
from contextlib import asynccontextmanager
from unittest.mock import Mock

import pytest

from statecast_engines.engine import EngineError
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.errors import LimitReached
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.runtime import stream_actor
from statecast_streaming.runtime.commands import prepare_command
from statecast_streaming.runtime.scheduler import UNHEALTHY_FAILURE_COUNT, Scheduler
from statecast_streaming.runtime.stream_actor import StreamActor
from support.fakes import FakeEncoder, FakeInspector
from support.media import create_phase_image
from support.waiting import wait_until

TIMEOUT_SECONDS = 10


class FailingInspector:
    def inspect(self, sample):
        raise ZeroDivisionError("a bug in one stream")


@pytest.fixture
def scheduler():
    """One worker thread, which encodes all queued frames in one batch."""
    encoder = FakeEncoder()
    encoder.engine.worker_count = 1
    encoder.engine.max_batch_size = 8
    scheduler = Scheduler(encoder)
    yield scheduler
    scheduler.close()


@pytest.fixture
def create_actor(models, scheduler):
    async def create(name="bench", inspector=None):
        actor = StreamActor(models.create_stream(name), scheduler, inspector or FakeInspector(), None)
        await actor.attach_publisher(Mock())
        return actor

    return create


def submit_frame(actor, offset=0):
    return asyncio.wrap_future(actor.submit_sample(actor.publisher, Sample(offset, create_phase_image("i"))))


@asynccontextmanager
async def block_mailbox(actor):
    """Keep a handler running, so that the actor's later messages stay queued until the context exits."""
    started = threading.Event()
    released = threading.Event()

    def block(core):
        started.set()
        released.wait(TIMEOUT_SECONDS)

    task = asyncio.create_task(actor.read_core(block))
    await wait_until(started.is_set)
    try:
        yield
    finally:
        released.set()
        await task


async def test_a_publisher_change_takes_effect_after_earlier_inputs_and_before_later_ones(create_actor):
    actor = await create_actor()
    old_publisher = actor.publisher
    new_publisher = Mock()
    async with block_mailbox(actor):
        earlier_read = asyncio.create_task(actor.read_core(lambda core: actor.publisher))
        change = asyncio.create_task(actor.attach_publisher(new_publisher))
        await asyncio.sleep(0)
        later_frame = submit_frame(actor)
        assert actor.publisher is old_publisher
        old_publisher.end.assert_not_called()
    await change
    assert await earlier_read is old_publisher
    assert await later_frame is False
    assert actor.publisher is new_publisher
    old_publisher.end.assert_called_once_with()

    assert await submit_frame(actor) is True
    await actor.detach_publisher(old_publisher)
    assert actor.cache.state.status == pb.STREAM_STATUS_LIVE


async def test_an_exception_in_one_stream_spares_the_rest_of_its_batch_and_the_engines_health(create_actor, scheduler):
    blocking_actor = await create_actor("blocking")
    failing_actor = await create_actor("failing", FailingInspector())
    working_actor = await create_actor("working")
    for offset in range(UNHEALTHY_FAILURE_COUNT):
        # The worker thread waits for the blocked mailbox, so that the next two frames form one batch.
        async with block_mailbox(blocking_actor):
            submit_frame(blocking_actor, offset)
            await wait_until(lambda: blocking_actor._mailbox.queued_count)
            failing_frame = submit_frame(failing_actor, offset)
            working_frame = submit_frame(working_actor, offset)
        with pytest.raises(EngineError, match="a bug in one stream"):
            await failing_frame
        assert await working_frame is True
        assert scheduler.consecutive_failure_count == 0
    assert scheduler.is_healthy
    assert (failing_actor.cache.analysed_frame_count, failing_actor.cache.dropped_frame_count) == (0, 3)
    assert (working_actor.cache.analysed_frame_count, working_actor.cache.dropped_frame_count) == (3, 0)


async def test_a_full_queue_refuses_calls_but_still_takes_a_close(create_actor, monkeypatch):
    monkeypatch.setattr(stream_actor, "MAX_QUEUED_MESSAGE_COUNT", 2)
    actor = await create_actor()
    async with block_mailbox(actor):
        reads = [asyncio.create_task(actor.read_core(lambda core: core.name)) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(LimitReached, match="at most 2 queued calls"):
            await actor.read_core(lambda core: core.name)
        closing = asyncio.create_task(actor.close(server_stopping=False))
        await asyncio.sleep(0)
    assert await asyncio.gather(*reads) == ["bench", "bench"]
    await closing
    assert actor.cache.state.status == pb.STREAM_STATUS_CLOSED


async def test_a_command_that_is_cancelled_while_queued_is_not_applied(create_actor, models):
    actor = await create_actor()
    command = prepare_command(models, Command(report_action={"verb": "cut", "noun": "bread"}))
    async with block_mailbox(actor):
        task = asyncio.create_task(actor.apply_command(command))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    assert not await actor.read_core(lambda core: core.get_state().history)


async def test_a_closed_stream_ends_a_publisher_that_attaches_too_late(create_actor):
    actor = await create_actor()
    await actor.close(server_stopping=False)
    late_publisher = Mock()
    await actor.attach_publisher(late_publisher)
    late_publisher.end.assert_called_once_with()
    assert actor.publisher is None
