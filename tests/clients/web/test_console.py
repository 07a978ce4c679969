"""The browser console, in Chromium."""

import json
import re

import pytest
from playwright.async_api import expect

from statecast_client import AsyncClient, Phase
from statecast_streaming.runtime.verification.verifier import VerifierError
from statecast_streaming.server.security.access import SCOPES, create_limited_token
from support.media import write_scripted_video

pytestmark = pytest.mark.isolated

PROCEDURE = b"name: Tidy\nsteps:\n  - change: open drawer\n    title: Open the drawer\n  - fold towel\n  - wipe table\n"
END_COLOUR_RGBA = bytes.fromhex("0b9159ff")
# Returns the RGBA bytes of a row of pixels in a timeline's phase band.
READ_PHASE_BAND_SCRIPT = """
    (canvas) => [...canvas.getContext("2d").getImageData(0, canvas.height - 5, canvas.width, 1).data]"""
VERIFY_SCRIPT = """async () => {
    const { Statecast } = await import("/console/statecast.js");
    const statecast = new Statecast(location.origin);
    const responses = [
        await statecast.verify("kitchen", "open drawer"),
        await statecast.verify(["kitchen", "empty"], "open drawer", { lookBack: 0, maxFrameAge: 60 }),
    ];
    return responses.map(({ outcome, streams }) => [outcome, streams.length]);
}"""


async def upload_file(page, button_name, file_name, content):
    async with page.expect_file_chooser() as chooser_event:
        await page.get_by_role("button", name=button_name, exact=True).click()
    chooser = await chooser_event.value
    await chooser.set_files({"name": file_name, "mimeType": "application/octet-stream", "buffer": content})


async def add_watch(page, change):
    await page.get_by_label("What to watch").fill(change)
    await page.keyboard.press("Enter")


async def test_a_camera_is_watched_taught_and_published_again_after_a_restart(server, client, page):
    await page.goto(server.url)
    await add_watch(page, "opening the drawer")
    await upload_file(page, "Load", "tidy.yaml", PROCEDURE)
    await page.get_by_role("button", name="Use camera").click()
    row = page.locator(".watch", has_text="open drawer").first
    phase_label = row.locator(".pill")
    await expect(phase_label).to_have_text("done")
    await expect(page.locator(".region", has_text="open drawer").first).to_be_visible()
    await expect(page.locator("#history")).to_contain_text("open drawer")
    await expect(page.locator("#kinds li")).to_have_count(9)
    await expect(page.locator("#steps li").first).to_have_attribute("data-status", "completed")
    await expect(page.locator("#source")).to_contain_text("WebRTC")
    await expect(page.locator("#lag")).to_have_text(re.compile(r"Lag \d+ ms"))
    await expect(phase_label).to_have_text("not begun")
    assert END_COLOUR_RGBA in bytes(await row.locator("canvas").evaluate(READ_PHASE_BAND_SCRIPT))
    await page.get_by_role("button", name="wipe table").click()
    await expect(page.locator("#steps [aria-current]")).to_contain_text("wipe table")
    await page.locator("#remove-procedure").click()
    await expect(page.locator(".watch")).to_have_count(1)

    await row.get_by_role("button", name="Teach").click()
    await client.wait_for("camera", "open drawer", Phase.PHASE_TRANSITIONING)
    await page.get_by_role("button", name="Mark start").click()
    await client.wait_for("camera", "open drawer")
    await page.get_by_role("button", name="Mark end").click()
    async with page.expect_download() as download_event:
        await page.get_by_text("Save .change file").click()
    download = await download_event.value

    await server.stop()
    await expect(page.locator("#status")).to_have_text("reconnecting")
    await server.start()
    await expect(page.locator("#notice")).to_contain_text("may have been missed")
    await expect(page.locator("#status")).to_have_text("live")
    await expect(page.locator(".watch", has=page.get_by_role("button", name="Teach"))).to_have_count(0)
    await upload_file(page, "Load .change", download.suggested_filename, (await download.path()).read_bytes())
    await expect(row.get_by_role("button", name="Teach")).to_be_visible()
    await page.get_by_role("button", name="Stop").click()
    await expect(page.locator("#status")).to_have_text("no video")


@pytest.mark.parametrize("server_flags", [{"host": "0.0.0.0"}])
async def test_a_phone_off_loopback_plays_a_file_with_a_token_for_one_stream(server, page, tmp_path):
    url = server.url.replace("0.0.0.0", "127.0.0.1")
    credentials = server.running_server.credentials
    async with AsyncClient(
        server.grpc_address, token=credentials.token, certificate=credentials.tls.certificate
    ) as client:
        for name in ("another", "mine"):
            await client.create_stream(name)
    limited_token = create_limited_token(credentials.token, "mine", SCOPES, None)
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(url)
    for token, expected_hint in (("wrong", "printed one"), (limited_token, "not one of this server's")):
        await expect(page.get_by_role("dialog")).to_contain_text(expected_hint)
        await page.get_by_label("Token").fill(token)
        await page.keyboard.press("Enter")
    await expect(page.locator("#stream")).to_have_value("mine")

    await upload_file(page, "Play a file", "notes.mp4", b"not a video")
    await expect(page.locator("#notice")).to_contain_text("cannot play notes.mp4")
    await add_watch(page, "open drawer")
    clip_path = write_scripted_video(tmp_path / "a.mp4", "iiiiiitttEEEEEE")
    await upload_file(page, "Play a file", "a.mp4", clip_path.read_bytes())
    await expect(page.locator(".watch .pill")).to_have_text("done")
    await expect(page.locator("#source")).to_have_text("a.mp4 · WebRTC")
    assert await page.evaluate("document.documentElement.scrollWidth") == 360

    await page.evaluate("sessionStorage.clear()")
    await page.goto("about:blank")
    await page.goto(f"{url}/#token={limited_token}&stream=another")
    await expect(page.locator("#notice")).to_contain_text("only for the stream 'mine'")
    assert limited_token not in page.url


@pytest.mark.parametrize("server_flags", [{"advertise": "127.0.0.2"}])  # Nothing listens there.
async def test_frames_are_pushed_where_udp_does_not_connect(server, page):
    await page.goto(server.url)
    await add_watch(page, "open drawer")
    await page.get_by_role("button", name="Use camera").click()
    await expect(page.locator("#source")).to_contain_text("JPEGs over HTTP")
    await expect(page.locator("#history")).to_contain_text("open drawer")
    await expect(page.locator("#lag")).to_have_text(re.compile(r"Lag \d+ ms"))


async def test_the_verification_status_is_shown_and_a_script_calls_verify(server, verifier, client, page, push_frames):
    verifier.name = "a verifier with a long name " * 3
    await client.add_watch("kitchen", "open drawer")
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(server.url)
    note = page.locator(".watch .note")
    await expect(page.locator(".watch .name")).to_have_text("open drawer")
    verifier.is_released.clear()
    await push_frames("iiiitttEEEEEE")
    await expect(note).to_contain_text("verifying")
    await push_frames("E" * 22)
    await expect(note).to_contain_text("verifier late")
    verifier.error = VerifierError("HTTP 500")
    verifier.is_released.set()
    await expect(note).to_contain_text("verifier unavailable")
    await expect(note).to_have_attribute("title", "HTTP 500")
    verifier.error = None
    await push_frames("E" * 20)
    await expect(note).to_contain_text("confirmed by a verifier")
    assert await page.evaluate("document.documentElement.scrollWidth") == 360

    await client.create_stream("empty")
    await push_frames("E")
    assert await page.evaluate(VERIFY_SCRIPT) == [["OUTCOME_DONE", 1], ["OUTCOME_ALREADY_DONE", 2]]


async def test_names_are_rendered_as_text(server, client, page, push_frames):
    html_name = """<img src=x onerror=alert(1)>"'&amp;?#%41\\台所""" + "w" * 60
    await client.add_watch(html_name, "open drawer", id=html_name)
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(server.url)
    await expect(page.locator(".watch .name")).to_have_text(html_name)
    await push_frames("iiii", html_name)
    await client.report_action(html_name, "open", "<img>")
    step = {"id": html_name, "title": html_name, "change": "fill kettle"}
    await client.set_procedure(html_name, json.dumps({"name": html_name, "steps": [step]}))
    await page.get_by_role("button", name="Teach").first.click()
    for selector in ("#procedure-name", "#steps", "#regions", "#teaching"):
        await expect(page.locator(selector)).to_contain_text(html_name)
    await expect(page.locator("#history li")).to_have_count(1)
    await upload_file(page, "Play a file", "<img src=x>.mp4", b"")
    assert await page.locator("#stream").input_value() == html_name
    assert await page.title() == f"{html_name} · Statecast"
    assert await page.locator("img").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await page.get_by_role("button", name="Remove").first.click()
    await expect(page.locator(".watch .name", has_text=html_name)).to_have_count(0)
    await client.delete_stream(html_name)
    await expect(page.locator("#status")).to_have_text("deleted")
