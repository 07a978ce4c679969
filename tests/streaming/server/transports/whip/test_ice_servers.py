"""STUN and TURN, for the server and for the publisher, against coturn."""

import asyncio
import re
import socket
import time
from contextlib import ExitStack

import pytest
from aioice.ice import StunProtocol

from statecast_streaming.ice_servers import IceServer, parse_link_headers
from statecast_streaming.ingest.webrtc import aiortc_private
from statecast_streaming.ingest.webrtc.sdp import parse_contactable_candidate
from statecast_streaming.ingest.webrtc.whip_session import MAX_REMOTE_CANDIDATE_COUNT
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from support.media import write_scripted_video
from support.programs import require_program, start_program
from support.servers import start_test_server
from support.waiting import wait_until
from support.webrtc import SDP_FRAGMENT_HEADERS, connect_sender, create_sender, post_offer

TURN_PASSWORD = 'a;b,"c"'
STUN_URL = "stun:127.0.0.1:3478"
TURN_URL = "turn:me:a%3Bb,%22c%22@127.0.0.1:3478"
SERVER_UDP_PORT = 40000


@pytest.fixture
async def coturn(tmp_path):
    options = "-n --listening-ip=127.0.0.1 --relay-ip=127.0.0.1 --allow-loopback-peers --no-cli --no-tls --no-dtls"
    file_options = [f"--{name}={tmp_path / name}" for name in ("pidfile", "db", "log-file")]
    login_options = ["--lt-cred-mech", "--realm=test", f"--user=me:{TURN_PASSWORD}"]
    command = [require_program("turnserver"), *options.split(), *file_options, *login_options]
    async with start_program(*command, port=3478) as process:
        yield process


def get_candidate_types(answer):
    return re.findall(r" typ (\w+)", answer)


def block_direct_traffic(patch, is_port_blocked):
    """Drop all packets to and from the ICE sockets for which `is_port_blocked(port)` is true, except through TURN."""

    def filter_packets(method):
        def call_unless_blocked(protocol, *arguments):
            candidate = protocol.local_candidate
            if candidate.type == "relay" or not is_port_blocked(candidate.port):
                method(protocol, *arguments)

        return call_unless_blocked

    for name in ("datagram_received", "send_stun"):
        patch.setattr(StunProtocol, name, filter_packets(getattr(StunProtocol, name)))


@pytest.mark.isolated
async def test_video_passes_through_coturn_when_either_side_or_both_are_blocked(models, coturn, tmp_path, monkeypatch):
    clip_path = write_scripted_video(tmp_path / "clip.mp4", "iiii")
    for turn_url, is_port_blocked in [
        (TURN_URL, lambda port: port == SERVER_UDP_PORT),
        (TURN_URL, lambda port: port != SERVER_UDP_PORT),
        (TURN_URL, lambda port: True),
        (f"{TURN_URL}?transport=tcp", lambda port: True),
    ]:
        with monkeypatch.context() as patch:
            block_direct_traffic(patch, is_port_blocked)
            async with start_test_server(models, ice_server=turn_url, udp_ports=SERVER_UDP_PORT) as server:
                await publish_video(str(clip_path), build_whip_url(server.url, "bench"))
                assert server.get_cache().analysed_frame_count >= 2


@pytest.mark.isolated
async def test_the_answer_has_every_candidate_type_despite_failing_ice_servers(models, coturn, caplog):
    urls = [STUN_URL, "turn:me:wrong-password@127.0.0.1", "stun:no-such-host.invalid", TURN_URL]
    async with start_test_server(models, ice_server=urls) as server, create_sender() as peer:
        response = await connect_sender(server, peer)
        assert get_candidate_types(await response.text()) == ["host", "srflx", "relay"]
        assert parse_link_headers(response.headers.getall("Link")) == list(map(IceServer.model_validate, urls))
        assert caplog.text.count("Going on without") == 2
        assert "wrong-password" not in caplog.text
        await wait_until(lambda: server.get_cache().analysed_frame_count)
        coturn.kill()
        async with asyncio.timeout(5):
            await server.http.delete(response.headers["Location"])


@pytest.fixture
def listeners():
    """UDP sockets that never respond."""
    with ExitStack() as stack:
        count = 4 + MAX_REMOTE_CANDIDATE_COUNT
        listeners = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
        for listener in listeners:
            listener.bind(("127.0.0.1", 0))
            listener.setblocking(False)
        yield listeners


def has_received_packet(listener):
    try:
        return bool(listener.recv(1500, socket.MSG_PEEK))
    except BlockingIOError:
        return False


def format_address(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


def format_candidate(listener, host="127.0.0.1"):
    port = listener.getsockname()[1]
    return f"a=candidate:{port} 1 udp 2130706431 {host} {port} typ host\r\n"


@pytest.mark.slow
async def test_unresponsive_ice_servers_delay_the_answer_by_one_timeout_in_total(models, listeners):
    timeout_seconds = aiortc_private.ICE_SERVER_TIMEOUT_SECONDS
    addresses = list(map(format_address, listeners[:3]))
    unresponsive_urls = [f"stun:{addresses[0]}", f"stun:{addresses[1]}", f"turn:me:secret@{addresses[2]}"]
    for urls, min_delay_seconds in (([], 0), (unresponsive_urls, timeout_seconds)):
        async with start_test_server(models, ice_server=urls) as server, create_sender() as peer:
            start_time = time.monotonic()
            response = await post_offer(server, peer.localDescription.sdp)
            assert get_candidate_types(await response.text()) == ["host"]
            assert min_delay_seconds <= time.monotonic() - start_time < min_delay_seconds + timeout_seconds
    assert all(map(has_received_packet, listeners[:3]))


async def test_candidates_are_checked_up_to_the_limit_and_host_names_are_ignored(models, listeners, monkeypatch):
    monkeypatch.setattr(aiortc_private, "ICE_SERVER_TIMEOUT_SECONDS", 0.05)
    monkeypatch.delattr("aioice.mdns.create_mdns_protocol")
    stun_listener, named_listener, offered_listener, *trickled_listeners = listeners
    accepted_count = MAX_REMOTE_CANDIDATE_COUNT - 1  # The offered candidate counts too.
    ignored_lines = "".join(format_candidate(named_listener, host) for host in ("localhost", "1f4712db.local"))
    ignored_lines += "a=candidate:junk\r\n"
    stun_url = f"stun:{format_address(stun_listener)}"
    async with start_test_server(models, ice_server=stun_url) as server, create_sender() as peer:
        offered_lines = ignored_lines + format_candidate(offered_listener)
        offer = re.sub(r"a=candidate.*\n", lambda _: offered_lines, peer.localDescription.sdp)
        session_path = (await post_offer(server, offer)).headers["Location"]
        await wait_until(lambda: has_received_packet(offered_listener))
        fragment = ignored_lines + "".join(map(format_candidate, trickled_listeners)) + "a=end-of-candidates\r\n"
        assert (await server.http.patch(session_path, data=fragment, headers=SDP_FRAGMENT_HEADERS)).status == 204
        await wait_until(lambda: all(map(has_received_packet, trickled_listeners[:accepted_count])))
        await asyncio.sleep(0.2)  # Time for further connectivity checks to arrive, if the server sent any.
    assert not any(map(has_received_packet, [named_listener, *trickled_listeners[accepted_count:]]))


def test_only_addresses_that_a_publisher_could_have_are_contactable():
    hosts = ["192.0.2.9", "2001:db8::9", "224.0.0.9", "169.254.0.9", "fe80::9", "0.0.0.0", "127.0.0.1", "::ffff:7f00:1"]
    contactable_hosts = [
        host for host in hosts if parse_contactable_candidate(f"1 1 udp 1 {host} 9 typ host", "192.0.2.1")
    ]
    assert contactable_hosts == hosts[:2]


def test_link_headers_of_other_servers_are_parsed_and_unusable_links_are_ignored():
    headers = [
        '<stun:stun.example.net>; rel="ice-server", <https://example.net/>; rel="ice-server"',
        '<turns:example.net:443?transport=tcp>;REL=ice-server; username="a, <b>"; credential="c\\\\d"; other=1',
        '<stun:example.net?transport=tcp>; rel="ice-server", <stun:example.net:99999>; rel="ice-server"',
        '<stun:example.net>; rel="next"',
    ]
    assert parse_link_headers(headers) == [
        IceServer(url="stun:stun.example.net"),
        IceServer(url="turns:example.net:443?transport=tcp", username="a, <b>", credential="c\\d"),
    ]
