"""The measurements behind admission control, and a stream's analysed rate."""

from contextlib import closing
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.runtime.capacity import MAX_MEASUREMENT_AGE_SECONDS, ThroughputMeter
from statecast_streaming.runtime.frame_demand import FrameDemand
from statecast_streaming.runtime.scheduler import Scheduler
from statecast_streaming.runtime.stream_state_cache import StreamStateCache
from support.fakes import FakeEncoder
from support.manual_clock import ManualClock
from support.media import create_phase_image

RATE = 4


@pytest.fixture
def clock(monkeypatch):
    return ManualClock(monkeypatch.setattr)


def test_throughput_ignores_an_outlier_and_forgets_old_batches_only_when_new_ones_run(clock):
    meter = ThroughputMeter()
    for duration_seconds in (0.5, 0.5, 30):
        meter.record_batch(4, duration_seconds, concurrent_count=2)
    clock.advance(MAX_MEASUREMENT_AGE_SECONDS + 1)
    assert meter.estimate_frames_per_second() == 16
    meter.record_batch(1, 0.01, concurrent_count=1)
    assert meter.estimate_frames_per_second() == 100


def test_a_batch_on_all_cores_is_not_multiplied_by_the_worker_count(clock):
    processed_features = SimpleQueue()

    def process_features(features):
        clock.advance(0.125)
        processed_features.put(features)

    with closing(Scheduler(FakeEncoder())) as scheduler:
        job = SimpleNamespace(image=create_phase_image("i"), arrival_time=0, process_features=process_features)
        scheduler.submit_job("a", job)
        processed_features.get(timeout=10)
    assert (scheduler.worker_count, scheduler.throughput.estimate_frames_per_second()) == (2, 8)


@pytest.mark.parametrize(
    ("intervals_seconds", "analysis_seconds", "expected_load"),
    [
        pytest.param([0.25] * 4, 0, 1, id="at the sample rate"),
        pytest.param([0] * 4, 0, 1, id="faster than real time"),
        pytest.param([2] * 4, 0, 0.25, id="one frame in two seconds"),
        pytest.param([0.25, 0.25, 30], 0, 1, id="after a pause"),
        pytest.param([0] * 4, 5, 1, id="waiting for each slow reply"),
    ],
)
def test_load_follows_the_publishers_own_rate(clock, intervals_seconds, analysis_seconds, expected_load):
    demand = FrameDemand()
    for interval_seconds in [0, *intervals_seconds]:
        clock.advance(interval_seconds)
        demand.start_sample()
        clock.advance(analysis_seconds)
        demand.finish_sample()
    clock.advance(1)
    assert demand.measure_load(RATE) == expected_load
    clock.advance(3)
    assert demand.measure_load(RATE) == 0


def test_the_analysed_rate_follows_observations_and_is_not_in_the_published_state(clock):
    cache = StreamStateCache(pb.StreamState(), SimpleNamespace(get_time=clock.monotonic))

    def publish_observations(count, interval_seconds):
        for _ in range(count):
            clock.advance(interval_seconds)
            cache.publish_events([pb.Event(observation={})], pb.StreamState(status=pb.STREAM_STATUS_LIVE))
        return cache.get_state_with_age().analysed_rate

    assert publish_observations(1, 0.25) == 0
    assert publish_observations(20, 0.25) == 4
    assert publish_observations(20, 0.5) == cache.describe_stream().analysed_rate == 2
    assert cache.state.analysed_rate == 0
    clock.advance(1)
    assert cache.get_state_with_age().analysed_rate == 1
    cache.publish_events([], pb.StreamState(status=pb.STREAM_STATUS_STALLED))
    assert cache.get_state_with_age().analysed_rate == 0
    clock.advance(60)
    assert publish_observations(2, 0.25) == 4
