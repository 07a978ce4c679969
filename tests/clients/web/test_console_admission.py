"""The console and statecast.js against a server that has no room, in Chromium."""

import re

import pytest
from playwright.async_api import expect

from support.manual_clock import ManualClock

pytestmark = pytest.mark.isolated


@pytest.mark.parametrize("server_flags", [{"capacity": 1}])
async def test_a_refused_camera_shows_the_reason_and_connects_once_there_is_room(
    server, client, page, push_frames, monkeypatch
):
    ManualClock(monkeypatch.setattr)
    await push_frames("i", "other")
    offer_times_ms = []

    def record_offer(request):
        if request.method == "POST" and "/whip" in request.url:
            offer_times_ms.append(request.timing["startTime"])

    page.on("requestfinished", record_offer)
    await page.goto(f"{server.url}/#stream=camera")
    await expect(page.locator("#load")).to_have_text("server load 1.0 of 1.0")
    await page.get_by_role("button", name="Use camera").click()
    await expect(page.locator("#notice")).to_contain_text("its capacity is 1.0 and its load is 1.0")
    await client.delete_stream("other")
    await expect(page.locator("#source")).to_contain_text("WebRTC")
    await expect(page.locator("#load")).to_have_text(re.compile(r"\d\.\d frames/s · server load 1.0 of 1.0"))
    assert offer_times_ms[1] - offer_times_ms[0] > 4900
