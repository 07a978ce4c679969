"""The queue through which streams share a verifier: its order, its limits and its failures."""

import asyncio
import os
import threading

import pytest
from prometheus_client import REGISTRY

from statecast_streaming.core.language import Change
from statecast_streaming.core.verification.messages import Question, Verdict
from statecast_streaming.runtime.verification import queue as queue_module
from statecast_streaming.runtime.verification.queue import VerificationQueue
from statecast_streaming.runtime.verification.verifier import BufferedFrame, VerifierError
from support.verifiers import ScriptedVerifier, create_verdict
from support.waiting import VirtualClock, wait_until

FRAMES = [BufferedFrame(0, b"")]


@pytest.fixture
def queue():
    queue = VerificationQueue(ScriptedVerifier("E"))
    yield queue
    queue.verifier.is_released.set()
    queue.close()


async def submit_job(queue, instruction="job", *, is_urgent=False):
    """Return the task of a job that has reached the queue."""
    question = Question(instruction, Change.parse("open drawer"))
    task = asyncio.create_task(queue.verify_frames(FRAMES, [question], is_urgent=is_urgent))
    await asyncio.sleep(0)
    return task


async def block_worker(queue):
    queue.verifier.is_released.clear()
    task = await submit_job(queue, "blocking")
    await wait_until(lambda: queue.verifier.calls)
    return task


def list_instructions(queue):
    return [call.questions[0].instruction for call in queue.verifier.calls]


def get_metric_value(name, **labels):
    return REGISTRY.get_sample_value(f"statecast_verification_{name}", labels) or 0


async def test_an_urgent_job_precedes_recent_jobs_but_not_starved_ones(queue, monkeypatch):
    monkeypatch.setattr(queue_module, "URGENT_LEAD_SECONDS", 2)
    clock = VirtualClock(monkeypatch)
    tasks = [await block_worker(queue), await submit_job(queue, "starved")]
    await clock.sleep(2.5)
    tasks += [await submit_job(queue, "first"), await submit_job(queue, "second")]
    tasks.append(await submit_job(queue, "urgent", is_urgent=True))
    assert get_metric_value("queue_depth") == 4
    queue.verifier.is_released.set()
    assert await asyncio.gather(*tasks) == [[create_verdict("E")]] * 5
    assert list_instructions(queue) == ["blocking", "starved", "urgent", "first", "second"]


async def test_a_full_queue_refuses_its_priority_only_and_a_cancelled_job_leaves_it(queue, monkeypatch):
    monkeypatch.setattr(queue_module, "MAX_QUEUED_JOB_COUNT", 1)
    tasks = [await block_worker(queue)]
    cancelled_task = await submit_job(queue, "cancelled")
    with pytest.raises(VerifierError, match="overloaded"):
        await (await submit_job(queue, "refused"))
    tasks.append(await submit_job(queue, "urgent", is_urgent=True))
    cancelled_task.cancel()
    await asyncio.wait([cancelled_task])
    tasks.append(await submit_job(queue, "admitted"))
    queue.verifier.is_released.set()
    await asyncio.gather(*tasks)
    assert list_instructions(queue) == ["blocking", "urgent", "admitted"]


async def test_running_and_queued_jobs_time_out_and_the_worker_survives(queue, monkeypatch):
    monkeypatch.setattr(queue_module, "TIMEOUT_SECONDS", 5)
    clock = VirtualClock(monkeypatch)
    tasks = [await block_worker(queue), await submit_job(queue, "expired")]
    await clock.sleep(5.5)
    for task in tasks:
        with pytest.raises(VerifierError, match="no answer within 5 s"):
            await task
    queue.verifier.is_released.set()
    await (await submit_job(queue, "later"))
    assert list_instructions(queue) == ["blocking", "later"]


@pytest.mark.parametrize(
    ("verify", "expected_message"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: [], "0 verdicts for 1 questions"),
        (lambda *_: [Verdict((0, 0, 0, float("nan")), 1)], "probabilities"),
        (lambda *_: [Verdict((-1, 0, 0, 2), 1)], "probabilities"),
        (lambda *_: [Verdict((0, 0, 0, 1), 0)], "part_count"),
    ],
)
async def test_a_faulty_verifier_gives_an_error_that_is_counted_and_logged_once(
    queue, caplog, verify, expected_message
):
    queue.verifier.verify = verify
    initial_count = get_metric_value("errors_total", source="watch")
    for _ in range(2):
        with pytest.raises(VerifierError, match=expected_message):
            await (await submit_job(queue))
    assert get_metric_value("errors_total", source="watch") == initial_count + 2
    assert len(caplog.records) == 1


async def test_a_verdict_that_repeats_the_estimator_is_returned_as_such(queue):
    verdicts = [Verdict((0, 0, 0, 1), 1, is_independent=False)]
    queue.verifier.verify = lambda *_: verdicts
    assert await (await submit_job(queue)) == verdicts


async def test_only_the_worker_thread_has_a_low_priority(queue):
    initial_niceness = os.nice(0)
    await (await submit_job(queue))
    worker = queue._worker_threads[0]
    assert os.getpriority(os.PRIO_PROCESS, worker.native_id) == min(initial_niceness + 10, 19)
    assert os.getpriority(os.PRIO_PROCESS, threading.get_native_id()) == initial_niceness


async def test_closing_fails_queued_jobs_and_does_not_wait_for_a_hung_verifier(queue, monkeypatch):
    monkeypatch.setattr(queue_module, "SHUTDOWN_TIMEOUT_SECONDS", 0.01)
    running_task = await block_worker(queue)
    queued_task = await submit_job(queue)
    queue.close()
    for task in (queued_task, await submit_job(queue)):
        with pytest.raises(VerifierError, match="stopping"):
            await task
    assert not running_task.done()
    queue.verifier.is_released.set()
    await running_task
