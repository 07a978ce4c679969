import shutil

import av
import pytest
from playwright.async_api import async_playwright, expect

from support.media import create_phase_image

DRAWER_SCRIPT = "i" * 10 + "tttt" + "E" * 12
CHROMIUM_FLAGS = [
    "--allow-loopback-in-peer-connection",
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
]
# Exposes the newest peer connection as `window.peer`, so that a test can read its statistics.
EXPOSE_PEER_SCRIPT = """
RTCPeerConnection = class extends RTCPeerConnection {
    constructor(...parameters) {
        super(...parameters);
        window.peer = this;
    }
}"""


def write_y4m(path, fps, images):
    height, width = images[0].shape[:2]
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{width} H{height} F{fps}:1 Ip A1:1 C420jpeg\n".encode())
        for image in images:
            file.write(b"FRAME\n" + av.VideoFrame.from_ndarray(image, "rgb24").to_ndarray(format="yuv420p").tobytes())


@pytest.fixture
def camera_video():
    """The frame rate of the fake camera, and the images that it repeats."""
    return 8, [create_phase_image(letter, 320, 180) for letter in DRAWER_SCRIPT for _ in range(2)]


@pytest.fixture
async def page(camera_video, tmp_path):
    """Chromium with a fake camera. The test fails on a script error or a Content Security Policy violation."""
    errors = []

    def record_policy_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    video_path = tmp_path / "camera.y4m"
    write_y4m(video_path, *camera_video)
    flags = [*CHROMIUM_FLAGS, f"--use-file-for-fake-video-capture={video_path}"]
    expect.set_options(timeout=20_000)
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags) as browser,
    ):
        page = await browser.new_page(ignore_https_errors=True)
        await page.add_init_script(EXPOSE_PEER_SCRIPT)
        page.on("pageerror", errors.append)
        page.on("console", record_policy_violation)
        yield page
    assert not errors
