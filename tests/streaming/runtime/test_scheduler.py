import threading
from contextlib import closing
from queue import SimpleQueue

from statecast_streaming.runtime.scheduler import Scheduler
from support.fakes import FakeEncoder
from support.media import create_phase_image

TIMEOUT_SECONDS = 10


class FakeJob:
    """Puts its name in `processed_names`, and then blocks its worker thread until `release_event` is set."""

    image = create_phase_image("i")
    arrival_time = 0

    def __init__(self, name, processed_names, release_event=None):
        self.name = name
        self.is_dropped = False
        self._processed_names = processed_names
        self._release_event = release_event

    def drop_frame(self, error):
        self.is_dropped = True

    def process_features(self, features):
        self._processed_names.put(self.name)
        if self._release_event:
            self._release_event.wait(TIMEOUT_SECONDS)


def start_scheduler(worker_count):
    encoder = FakeEncoder()
    encoder.engine.worker_count = worker_count
    return closing(Scheduler(encoder))


def test_under_overload_streams_are_served_round_robin_with_their_newest_frame():
    processed_names = SimpleQueue()
    release_event = threading.Event()
    with start_scheduler(worker_count=1) as scheduler:
        scheduler.submit_job("a", FakeJob("a0", processed_names, release_event))
        assert processed_names.get(timeout=TIMEOUT_SECONDS) == "a0"
        jobs = [FakeJob(name, processed_names) for name in ("b0", "c0", "a1", "b1", "b2")]
        for job in jobs:
            scheduler.submit_job(job.name[0], job)
        release_event.set()
        assert [processed_names.get(timeout=TIMEOUT_SECONDS) for _ in range(3)] == ["b2", "c0", "a1"]
        assert [job.name for job in jobs if job.is_dropped] == ["b0", "b1"]


def test_a_stream_never_has_two_frames_running():
    processed_names = SimpleQueue()
    release_event = threading.Event()
    with start_scheduler(worker_count=2) as scheduler:
        scheduler.submit_job("a", FakeJob("a0", processed_names, release_event))
        assert processed_names.get(timeout=TIMEOUT_SECONDS) == "a0"
        scheduler.submit_job("a", FakeJob("a1", processed_names))
        scheduler.submit_job("b", FakeJob("b0", processed_names))
        assert processed_names.get(timeout=TIMEOUT_SECONDS) == "b0"
        release_event.set()
        assert processed_names.get(timeout=TIMEOUT_SECONDS) == "a1"
