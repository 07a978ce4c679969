"""WHIP with real WebRTC on loopback. These tests also fail if aiortc changes an internal that `aiortc_private` uses."""

import asyncio
import re
import socket
import threading
import time
from contextlib import AsyncExitStack

import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from support.events import get_phase_names, read_until_status
from support.media import create_phase_image, write_scripted_video
from support.waiting import wait_until
from support.webrtc import H264_BASELINE, SDP_FRAGMENT_HEADERS, FakeCamera, connect_sender, create_sender, post_offer

WHIP_PATH = "/v1/streams/bench/whip"
CANDIDATE_ADDRESS = re.compile(r"a=candidate:(?:\S+ ){4}(\S+)")


@pytest.fixture
async def create_peer(server):
    """`create_sender`, with peers that close before the server does."""
    async with AsyncExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_async_context(create_sender(*arguments, **options))


async def wait_for_frames(server, frame_count):
    cache = server.get_cache()
    expected_count = cache.analysed_frame_count + frame_count
    await wait_until(lambda: cache.analysed_frame_count >= expected_count)


async def start_video(server, peer, **options):
    """Connect `peer`, wait until its frames are analysed, and return the response to its offer."""
    response = await connect_sender(server, peer, **options)
    await wait_for_frames(server, 2)
    return response


@pytest.mark.slow
async def test_h264_and_vp8_streams_run_concurrently(server, subscribe, tmp_path):
    clip_path = write_scripted_video(tmp_path / "clip.mp4", "iiiiittttEEEEEE")
    names_by_codec = {"h264": "Küche 1", "vp8": "50% {b}?"}
    subscriptions = [await subscribe(name) for name in names_by_codec.values()]
    async with asyncio.TaskGroup() as tasks:
        for codec, name in names_by_codec.items():
            tasks.create_task(publish_video(str(clip_path), build_whip_url(server.url, name), codec))
    for subscription in subscriptions:
        events = await read_until_status(subscription, pb.STREAM_STATUS_DISCONNECTED)
        assert get_phase_names(events) == ["INITIAL", "TRANSITIONING", "END"]


@pytest.mark.slow
async def test_a_new_publisher_resumes_the_stream_and_repeats_no_completion(server, subscribe, tmp_path):
    subscription = await subscribe(observations=True)

    async def publish_script(script):
        clip_path = write_scripted_video(tmp_path / "clip.mp4", script)
        await publish_video(str(clip_path), build_whip_url(server.url, "bench"))
        return await read_until_status(subscription, pb.STREAM_STATUS_DISCONNECTED)

    first_events = await publish_script("iiiiEEEEEE")
    second_events = await publish_script("EEEEEE")
    assert get_phase_names(first_events) == ["INITIAL", "END"]
    assert get_phase_names(second_events) == []
    offsets = [event.offset.ToNanoseconds() for event in first_events + second_events if event.HasField("observation")]
    assert offsets == sorted(set(offsets))


@pytest.mark.slow
async def test_events_carry_the_capture_time_after_the_first_sender_report(server, create_peer, subscribe):
    capture_times = []

    def capture_frame(index):
        capture_times.append(time.time())
        return create_phase_image("i", 128, 64)

    subscription = await subscribe(observations=True)
    await start_video(server, await create_peer(FakeCamera(capture_frame, fps=20)))
    while not (event := await subscription.read()).HasField("capture_time"):
        assert event.offset.seconds < 10
    frame_index = round(event.offset.ToMilliseconds() / 50)
    assert event.capture_time.ToNanoseconds() / 1e9 == pytest.approx(capture_times[frame_index], abs=0.5)


def rewrite_offer_like_obs(sdp):
    """Move the ICE and DTLS lines to the session level, capitalize a codec's name, and remove the candidates."""
    transport_line = r"a=(?:ice-ufrag|ice-pwd|fingerprint|setup).*\n"
    session, media = sdp.split("m=", 1)
    session += "a=group:LS 0 1\r\na=ice-options:ice2,trickle\r\n"
    session += "".join(re.findall(transport_line, media.split("m=video")[0]))
    media = re.sub(rf"{transport_line}|a=(candidate|end-of-candidates).*\n", "", media)
    return session + "m=" + media.replace("opus", "OPUS")


async def test_an_offer_like_that_of_obs_connects_and_its_audio_is_accepted(server, create_peer):
    peer = await create_peer(profiles=[H264_BASELINE], has_audio=True)
    response = await start_video(server, peer, edit_offer=rewrite_offer_like_obs)
    answer = await response.text()
    assert re.findall(r"m=(\w+) [1-9]", answer) == ["audio", "video"]
    assert set(CANDIDATE_ADDRESS.findall(answer)) == {"127.0.0.1"}
    assert "a=end-of-candidates" in answer


async def test_by_default_no_name_is_resolved_and_no_candidate_is_contacted(server, create_peer, monkeypatch):
    monkeypatch.delattr("aioice.mdns.create_mdns_protocol")
    monkeypatch.delattr("socket.gethostbyname")
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        candidate = f"a=candidate:1 1 udp 2130706431 127.0.0.1 {listener.getsockname()[1]} typ host\r\n"

        def edit_offer(sdp):
            return re.sub(r"127\.0\.0\.1(?= \d+ typ)", "1f4712db.local", sdp) + candidate

        response = await start_video(server, await create_peer(), edit_offer=edit_offer)
        session_path = response.headers["Location"]
        assert (await server.http.patch(session_path, data=candidate, headers=SDP_FRAGMENT_HEADERS)).status == 204
        await asyncio.sleep(0.1)  # Time for a connectivity check to arrive, if the server sent one.
        with pytest.raises(BlockingIOError):
            listener.recv(1500)


@pytest.mark.parametrize("server_flags", [{"advertise": "192.0.2.7"}])
async def test_the_answer_names_the_advertised_address(server, create_peer):
    response = await post_offer(server, (await create_peer()).localDescription.sdp)
    assert CANDIDATE_ADDRESS.findall(await response.text()) == ["192.0.2.7"]


@pytest.mark.in_process
@pytest.mark.parametrize("server_flags", [{"max_streams": 1}])
async def test_a_full_server_responds_with_retry_after(server, create_peer):
    offer = (await create_peer()).localDescription.sdp
    assert (await post_offer(server, offer)).status == 201
    response = await post_offer(server, offer, "other")
    assert (response.status, response.headers["Retry-After"]) == (503, "5")
    assert (await response.json())["code"] == "resource_exhausted"


@pytest.mark.parametrize(
    "server_flags",
    [{"token": "x" * 16, "allow_origin": "http://localhost:3000", "ice_server": "turn:me:secret@127.0.0.1:9"}],
)
async def test_a_preflight_needs_no_token_and_gets_no_password(server):
    preflight_headers = {"Origin": "http://localhost:3000", "Access-Control-Request-Method": "POST"}
    for path in (f"{WHIP_PATH}/session", WHIP_PATH):
        response = await server.http.options(path, headers=preflight_headers)
        assert response.status == 204
        assert "Link" not in response.headers
        assert "Location" in response.headers["Access-Control-Expose-Headers"]
    assert response.headers["Accept-Post"] == "application/sdp"
    response = await server.http.options(WHIP_PATH, headers={"Authorization": "Bearer " + "x" * 16})
    assert "secret" in response.headers["Link"]


async def test_an_offer_without_a_direction_is_received(server, create_peer):
    response = await start_video(server, await create_peer(), edit_offer=lambda sdp: sdp.replace("a=sendonly\r\n", ""))
    assert "a=recvonly" in await response.text()


async def test_the_session_url_accepts_trickled_candidates_and_deletion(server, create_peer):
    session_path = (await start_video(server, await create_peer())).headers["Location"]
    assert re.fullmatch(rf"{WHIP_PATH}/[\w-]{{22,}}", session_path)  # At least 128 bits.
    assert [(await server.http.get(path)).status for path in (WHIP_PATH, session_path)] == [204, 204]
    response = await server.http.patch(session_path, data="a=end-of-candidates", headers=SDP_FRAGMENT_HEADERS)
    assert response.status == 204
    assert (await server.http.patch(session_path, headers={"If-Match": '"*"'})).status == 422
    assert (await server.http.delete(f"{WHIP_PATH}/guess")).status == 404
    assert (await server.http.delete(session_path)).status == 200
    assert (await server.http.delete(session_path)).status == 404
    assert server.get_cache().state.status == pb.STREAM_STATUS_DISCONNECTED
    assert not [thread for thread in threading.enumerate() if thread.name.endswith("decoder")]


async def test_invalid_offers_get_a_reason_and_affect_no_other_stream(server, create_peer):
    await start_video(server, await create_peer())
    valid_offer = (await create_peer()).localDescription.sdp
    audio_only_offer = (await create_peer(profiles=(), has_audio=True)).localDescription.sdp
    for offer, expected_reason in [
        (b"", "not SDP"),
        (b"\xff\xfe junk", "not SDP"),
        ("v=0\r\nm=video banana\r\n", "malformed"),
        (re.sub(r"a=ice-pwd.*\n", "", valid_offer), "malformed"),
        (re.sub(r"a=fingerprint.*\n", "", valid_offer), "malformed"),
        (valid_offer.replace("BUNDLE 0", "BUNDLE 7"), "malformed"),
        (valid_offer.replace("VP8", "AV1"), "H.264"),
        (audio_only_offer, "no video"),
    ]:
        response = await post_offer(server, offer, "other")
        assert response.status == 400, offer
        assert expected_reason in await response.text(), offer
    assert (await server.http.post(WHIP_PATH, json={})).status == 415
    assert (await post_offer(server, valid_offer * 200)).status == 413
    assert list(server.registry.by_name) == ["bench"]
    await wait_for_frames(server, 1)


class TestSingleUdpPort:
    @pytest.fixture
    def server_flags(self):
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind(("127.0.0.1", 0))
            return {"udp_ports": str(probe.getsockname()[1])}

    async def test_an_exhausted_range_gives_503_until_the_port_is_released(self, server, create_peer, server_flags):
        first_peer = await create_peer()
        second_peer = await create_peer()
        first_response = await start_video(server, first_peer)
        assert f" {server_flags['udp_ports']} typ host" in await first_response.text()
        second_response = await post_offer(server, second_peer.localDescription.sdp, "other")
        assert second_response.status == 503
        assert "Retry-After" in second_response.headers
        await server.http.delete(first_response.headers["Location"])
        await start_video(server, second_peer)
