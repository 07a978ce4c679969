"""Overload and churn. With FULL_LENGTH=1 they run for a minute and for 200 publishers; `-s` shows the metrics."""

import asyncio
import gc
import os
import threading
import time

import psutil
import pytest
from aiortc import RTCPeerConnection

from statecast_streaming.ingest.files import read_samples
from statecast_streaming.ingest.webrtc import whip_session
from statecast_streaming.ingest.webrtc.track_decoder import MAX_QUEUED_FRAME_COUNT, TrackDecoder
from support.fakes import LAYOUTS
from support.media import write_scripted_video
from support.waiting import wait_until
from support.webrtc import FakeCamera, capture_samples, connect_sender, create_sender, post_offer
from support.whip_relay import WhipRelay

pytestmark = pytest.mark.slow

IS_FULL_LENGTH = bool(os.environ.get("FULL_LENGTH"))
OVERLOAD_SECONDS = 60 if IS_FULL_LENGTH else 4
PUBLISHER_COUNT = 200 if IS_FULL_LENGTH else 4
CONCURRENT_PUBLISHER_COUNT = 10 if IS_FULL_LENGTH else 2
FPS = 30
SAMPLE_RATE = 10


def add_delay(monkeypatch, target, method_name, delay_seconds):
    method = getattr(target, method_name)

    def call_after_delay(*arguments, **options):
        time.sleep(delay_seconds)
        return method(*arguments, **options)

    monkeypatch.setattr(target, method_name, call_after_delay)


def get_sessions(server):
    return server.service.backend.publishers.sessions


@pytest.mark.parametrize("server_flags", [{"rate": SAMPLE_RATE}])
@pytest.mark.parametrize("bottleneck", ["engine", "decoder"])
async def test_lag_is_bounded_at_three_times_capacity_with_audio_in_the_offer(server, models, monkeypatch, bottleneck):
    if bottleneck == "engine":
        add_delay(monkeypatch, models.encoder.engine, "run_batch", 3 / SAMPLE_RATE)
    else:
        add_delay(monkeypatch, TrackDecoder, "_decode_frame", 3 / FPS)
    stream = await server.registry.open_stream("bench")
    samples = capture_samples(stream)
    camera = FakeCamera(fps=FPS)
    lags_by_offset = {}

    def record_lag():
        offset = stream.cache.state.offset.ToMilliseconds() / 1000
        lags_by_offset.setdefault(offset, camera.sent_seconds - offset)

    stream.cache.listeners.add(record_lag)
    async with create_sender(camera, has_audio=True) as peer:
        await connect_sender(server, peer)
        await wait_until(lambda: max(lags_by_offset, default=0) >= OVERLOAD_SECONDS, 3 * OVERLOAD_SECONDS + 20)
        (session,) = get_sessions(server)
        assert [receiver.track._queue.qsize() for receiver in session._peer.getReceivers()] == [0, 0]

    if bottleneck == "engine":
        dropped_count = stream.cache.dropped_frame_count
        max_lag_seconds = 1.3
    else:
        dropped_count = sum(sample.dropped_count for sample in samples)
        max_lag_seconds = MAX_QUEUED_FRAME_COUNT / FPS + 0.5
    early_lag = max(lag for offset, lag in lags_by_offset.items() if offset < 5)
    late_lag = max(lag for offset, lag in lags_by_offset.items() if OVERLOAD_SECONDS - 5 <= offset < OVERLOAD_SECONDS)
    print(f"slow {bottleneck}: max lag {early_lag:.2f} s at first, {late_lag:.2f} s at last; {dropped_count} dropped")
    assert max(lags_by_offset.values()) < max_lag_seconds
    assert dropped_count > OVERLOAD_SECONDS * SAMPLE_RATE / 4


def count_resources():
    gc.collect()
    # The event loop's default executor starts threads on demand, up to a fixed limit.
    threads = [thread for thread in threading.enumerate() if not thread.name.startswith("asyncio")]
    return {"tasks": len(asyncio.all_tasks()), "threads": len(threads), "descriptors": psutil.Process().num_fds()}


def count_peer_connections():
    return sum(type(instance) is RTCPeerConnection for instance in gc.get_objects())


def close_idle_connections(http):
    for connections in list(http.connector._conns.values()):
        for connection, _ in connections:
            connection.close()


async def run_publisher(server, stream_name, ending):
    cache = (await server.registry.open_stream(stream_name)).cache
    initial_frame_count = cache.analysed_frame_count
    async with WhipRelay() as relay, create_sender() as peer:
        if ending == "never-connected":
            assert (await post_offer(server, peer.localDescription.sdp, stream_name)).status == 201
            return
        response = await connect_sender(server, peer, stream_name, relay=relay)
        await wait_until(lambda: cache.analysed_frame_count > initial_frame_count)
        if ending == "network-lost":
            relay.loss_probability = 1
        else:
            assert (await server.http.delete(response.headers["Location"])).status == 200


@pytest.mark.parametrize("ending", ["deleted", "network-lost", "never-connected"])
async def test_publishers_leak_no_resources(server, models, monkeypatch, ending):
    monkeypatch.setattr("aioice.ice.CONSENT_INTERVAL", 0.2)
    if ending == "never-connected":
        monkeypatch.setattr(whip_session, "CONNECT_TIMEOUT_SECONDS", 0.2)
    gc.collect()
    initial_peer_count = count_peer_connections()
    stream_names = [f"bench{index}" for index in range(CONCURRENT_PUBLISHER_COUNT)]
    resource_counts = []
    object_counts = []
    rss_mib = []
    for _ in range(PUBLISHER_COUNT // CONCURRENT_PUBLISHER_COUNT):
        await asyncio.gather(*(run_publisher(server, name, ending) for name in stream_names))
        with monkeypatch.context() as patch:
            patch.setattr("aioice.ice.CONSENT_FAILURES", 1)
            await wait_until(lambda: not get_sessions(server))
        for name in stream_names:
            await server.registry.delete_stream(name)
        close_idle_connections(server.http)
        await asyncio.sleep(0.2)  # Time for both ends of each socket to close.
        resource_counts.append(count_resources())
        object_counts.append(len(gc.get_objects()))
        rss_mib.append(psutil.Process().memory_info().rss >> 20)
    print(f"{ending}: {resource_counts[0]} to {resource_counts[-1]}")
    print(f"{object_counts[0]} to {object_counts[-1]} objects; MiB {rss_mib}")
    assert resource_counts[-1] == resource_counts[0]
    # Each scheduler thread references its last frame, and the stall check its last stream.
    assert count_peer_connections() <= initial_peer_count + models.encoder.engine.worker_count + 1
    assert object_counts[-1] < 1.03 * object_counts[0]
    assert rss_mib[-1] < 1.1 * max(rss_mib[: len(rss_mib) // 2])


async def test_a_session_that_ends_as_it_connects_leaks_no_task(server):
    """The `server` fixture makes the assertion."""
    async with create_sender() as peer:
        await connect_sender(server, peer)
        (session,) = get_sessions(server)
        ice_connection = session._peer.getReceivers()[0].transport.transport._connection
        while not ice_connection._nominated:
            await asyncio.sleep(0)
        await ice_connection.close()


def test_reading_files_leaks_no_resources_even_without_garbage_collection(tmp_path):
    clip_path = write_scripted_video(tmp_path / "clip.mp4", "itE")
    process = psutil.Process()
    descriptor_counts = []
    rss_bytes = []
    gc.disable()
    try:
        for _ in range(200):
            assert len(list(read_samples(clip_path, LAYOUTS, 4))) == 3
            descriptor_counts.append(process.num_fds())
            rss_bytes.append(process.memory_info().rss)
    finally:
        gc.enable()
    print(f"{descriptor_counts[0]} to {descriptor_counts[-1]} descriptors; {rss_bytes[20]} to {rss_bytes[-1]} bytes")
    assert descriptor_counts[-1] <= descriptor_counts[0]
    assert rss_bytes[-1] < 1.05 * rss_bytes[20]
