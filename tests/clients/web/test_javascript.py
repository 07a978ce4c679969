"""statecast.js without the console, in Chromium."""

import asyncio
import time

import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from statecast_client import Event
from support.events import get_phase_names
from support.fakes import FakeEngine
from support.waiting import wait_until

pytestmark = pytest.mark.isolated

IMPORT_STATEMENT = "const { Statecast, iceServers } = await import('/console/statecast.js');"


@pytest.fixture
async def run_script(server, page):
    """Runs the body of an async function of `argument` on the server's origin, and returns its result."""
    await page.goto(f"{server.url}/healthz")
    return lambda body, argument=None: page.evaluate(f"async (argument) => {{ {IMPORT_STATEMENT} {body} }}", argument)


async def test_the_example_in_the_docs_runs_and_a_replaced_publisher_stops(run_script, page, read_doc_examples):
    (example,) = read_doc_examples("console.md", "js")
    async with page.expect_console_message(lambda message: message.text == "the drawer is open"):
        await page.add_script_tag(content=f"{example}; window.finished = true", type="module")
    await page.wait_for_function("window.finished")
    publish_twice_script = """
        const [track] = (await navigator.mediaDevices.getUserMedia({ video: true })).getVideoTracks();
        const statecast = new Statecast(location.origin);
        const onConnected = (isConnected) => {
            if (isConnected) statecast.publish("kitchen", track);
        };
        return statecast.publish("kitchen", track, { onConnected }).catch((error) => error.status);"""
    assert await run_script(publish_twice_script) == 409


async def test_calls_fail_with_error_codes_and_events_resume(
    server, client, run_script, page, tcp_relay, push_frames, create_phase_png, ice_links
):
    calls_script = """
        const statecast = new Statecast(location.origin);
        const getCode = (error) => error.code;
        await statecast.addWatch("kitchen", "open drawer");
        const image = new Blob([new Uint8Array(argument)], { type: "image/png" });
        return [
            await statecast.call("GetState", { stream: "none" }).catch(getCode),
            await statecast.waitFor("kitchen", "open drawer", { timeout: 0.05 }).catch(getCode),
            await statecast.events("..").next().catch(getCode),
            await new Statecast("http://robot.invalid", { token: "secret" }).call("ListStreams").catch(getCode),
            (await statecast.pushFrame("other", image, { captureTime: 1.5 })).analysed,
            (await statecast.pushFrame("other", image, { captureTime: 1.6, lockStep: true })).state.captureTime,
        ];"""
    expected_results = ["not_found", "deadline_exceeded", *["invalid_argument"] * 2, True, "1970-01-01T00:00:01.500Z"]
    assert await run_script(calls_script, list(create_phase_png("i"))) == expected_results
    ice_servers = await run_script("return iceServers(argument)", ice_links.header)
    assert [tuple(filter(None, ice_server.values())) for ice_server in ice_servers] == ice_links.servers

    await tcp_relay.start(server.flags["http_port"])
    await page.goto(f"http://{tcp_relay.address}/healthz")
    events = []
    await page.expose_function("recordEvent", lambda event: events.append(ParseDict(event, Event())))
    subscribe_script = """
        for await (const event of new Statecast(location.origin).events("kitchen")) await recordEvent(event);"""
    subscribe_task = asyncio.create_task(run_script(subscribe_script))
    await wait_until(lambda: events)
    for cycle_index in range(3):
        await push_frames("iiiiiiii")
        tcp_relay.close_connections()
        await push_frames("tttEEEE")
        await wait_until(lambda previous_count=cycle_index: get_phase_names(events).count("END") > previous_count)
    await client.delete_stream("kitchen")
    await asyncio.wait_for(subscribe_task, 10)
    assert [event.sequence for event in events] == list(range(events[0].sequence, events[-1].sequence + 1))


class TestUnderLoad:
    @pytest.fixture
    def camera_video(self):
        """A panning random texture, which needs a high bit rate."""
        texture = np.random.default_rng(0).integers(0, 256, (90, 200, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        return 10, [np.ascontiguousarray(texture[:, 4 * abs(shift) :][:, :1280]) for shift in range(-5, 5)]

    async def test_a_browser_keeps_its_resolution_while_the_engine_is_saturated(self, client, run_script, monkeypatch):
        run_batch = FakeEngine.run_batch

        def run_batch_after_busy_loop(engine, inputs, **options):
            deadline = time.monotonic() + 0.75
            matrix = np.ones((400, 400))
            while time.monotonic() < deadline:
                matrix @ matrix
            return run_batch(engine, inputs, **options)

        monkeypatch.setattr(FakeEngine, "run_batch", run_batch_after_busy_loop)
        statistics_by_second = await run_script("""
            const [track] = (await navigator.mediaDevices.getUserMedia({ video: { width: 1280 } })).getVideoTracks();
            await new Promise((resolve) => {
                const onConnected = (isConnected) => {
                    if (isConnected) resolve();
                };
                new Statecast(location.origin).publish("kitchen", track, { onConnected });
            });
            const statistics = [];
            while (statistics.length < 8) {
                await new Promise((resolve) => setTimeout(resolve, 1000));
                statistics.push([...(await peer.getStats()).values()].find(({ type }) => type === "outbound-rtp"));
            }
            return statistics;""")
        stream = await client.get_stream("kitchen")
        assert stream.dropped_frames >= stream.analysed_frames > 3
        steady_statistics = statistics_by_second[2:]
        assert {(entry["frameWidth"], entry["frameHeight"]) for entry in steady_statistics} == {(1280, 720)}
        assert min(entry["targetBitrate"] for entry in steady_statistics) > 600_000
