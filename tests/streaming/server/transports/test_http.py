import json

import pytest

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.runtime.scheduler import UNHEALTHY_FAILURE_COUNT
from support.media import create_phase_image
from support.waiting import wait_until

EVENTS_PATH = "/v1/streams/bench/events"


class UnencodableJob:
    """A FrameJob whose image has a size that the encoder refuses."""

    image = create_phase_image("i")[:3]

    def drop_frame(self, error):
        assert error


async def delete_and_read_server_sent_events(server, response):
    """Delete the stream, which ends `response`, and return its events as (id, parsed data) pairs."""
    await server.rpc.DeleteStream(api.DeleteStreamRequest(stream="bench"))
    events = []
    for block in (await response.text()).strip().split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.split("\n"))
        events.append((fields.get("id"), json.loads(fields["data"])))
    return events


async def test_events_have_the_documented_json_form(server, push_frames):
    response = await server.http.get(EVENTS_PATH, params={"observations": "true"})
    await push_frames("iiiiEEEEE")
    events = await delete_and_read_server_sent_events(server, response)
    end_id, end_event = next(
        (event_id, event) for event_id, event in events if event.get("stateChanged", {}).get("phase") == "PHASE_END"
    )
    assert (end_event["stream"], end_event["sequence"]) == ("bench", end_id)
    assert end_event["stateChanged"]["change"] == "open drawer"
    assert end_event["stateChanged"]["onsetOffset"] == "1s"
    observations = [
        (event_id, event.get("sequence"), event["offset"]) for event_id, event in events if "observation" in event
    ]
    assert observations[:2] == [(None, None, "0s"), (None, None, "0.250s")]


async def test_last_event_id_resumes_a_subscription(server, push_frames):
    await push_frames("iiiiEEEEE")
    after_sequence = server.get_cache().state.sequence - 3
    response = await server.http.get(EVENTS_PATH, headers={"Last-Event-ID": str(after_sequence)})
    events = await delete_and_read_server_sent_events(server, response)
    assert [int(event_id) - after_sequence for event_id, _ in events] == [1, 2, 3, 4]
    assert (await server.http.get(EVENTS_PATH, headers={"Last-Event-ID": "-1"})).status == 400


async def test_a_disconnection_releases_the_subscription(server):
    response = await server.http.get(EVENTS_PATH)
    assert server.get_cache().event_log.subscriptions
    response.close()
    await wait_until(lambda: not server.get_cache().event_log.subscriptions)


@pytest.mark.parametrize("server_flags", [{"allow_origin": ["http://localhost:3000"]}])
async def test_only_allowed_origins_are_served(server):
    for headers in (
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Host": "rebound.example"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert (await server.http.get(EVENTS_PATH, headers=headers)).status == 403
    assert server.registry.by_name == {}
    preflight = await server.http.options("/v1/streams/bench/whip", headers={"Origin": "http://localhost:3000"})
    assert preflight.headers["Access-Control-Allow-Origin"] == "http://localhost:3000"
    assert "Location" in preflight.headers["Access-Control-Expose-Headers"]


@pytest.mark.in_process
async def test_consecutive_engine_failures_fail_the_health_check_until_a_frame_succeeds(server, push_frames):
    scheduler = server.service.backend.scheduler
    for failure_count in range(1, UNHEALTHY_FAILURE_COUNT + 1):
        assert (await server.http.get("/healthz")).status == 200
        scheduler.submit_job("other", UnencodableJob())
        await wait_until(lambda expected=failure_count: scheduler.consecutive_failure_count == expected)
    assert (await server.http.get("/healthz")).status == 503
    await push_frames("ii")
    assert (await server.http.get("/healthz")).status == 200
    assert "statecast_streams 1.0" in await (await server.http.get("/metrics")).text()
