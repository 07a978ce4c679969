"""The frames of a `VideoSource` for a file with a discontinuity, and for a camera that sends damaged frames."""

import asyncio
from contextlib import closing

import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.webrtc.rtp_clock import RTP_CLOCK_RATE
from statecast_streaming.publish import sources
from support.media import create_phase_image, encode_jpeg, write_video
from support.waiting import wait_until


@pytest.mark.slow
async def test_a_discontinuity_in_a_file_is_sent_as_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "DISCONTINUITY_GAP_SECONDS", 0.5)
    path = write_video(tmp_path / "joined.ts", [create_phase_image("i")] * 4, 4)
    path.write_bytes(2 * path.read_bytes())
    with closing(sources.VideoSource(str(path))) as source:
        await source.open()
        source.start_playback()
        async with asyncio.timeout(30):
            offsets = [(await source.receive_frame()).pts / RTP_CLOCK_RATE for _ in range(8)]
    assert offsets == [0, 0.25, 0.5, 0.75, 1.5, 1.75, 2, 2.25]


async def test_an_image_sequence_is_sent_at_the_given_rate(tmp_path):
    for number in (1, 2, 10, 3):
        (tmp_path / f"{number}.jpg").write_bytes(encode_jpeg(create_phase_image("i", 65, 33)))
    with pytest.raises(InvalidInput, match="--fps"):
        sources.VideoSource(str(tmp_path))
    with closing(sources.VideoSource(str(tmp_path / "%d.jpg"), fps=20)) as source:
        await source.open()
        source.start_playback()
        async with asyncio.timeout(30):
            frames = [await source.receive_frame() for _ in range(4)]
            assert await source.ended is None
    assert [frame.pts / RTP_CLOCK_RATE for frame in frames] == [0, 0.05, 0.1, 0.45]
    assert {(frame.width, frame.height) for frame in frames} == {(64, 32)}


async def test_a_frame_rate_for_a_camera_is_reported(caplog):
    sources.VideoSource("rtsp://user:secret@127.0.0.1/video", fps=20)
    assert "--fps has no effect on rtsp://127.0.0.1:" in caplog.text


@pytest.mark.parametrize(
    ("damaged_count", "report"), [(1, "1 unreadable frame at 2.00 s"), (200, "150 unreadable frames at 2.00 to 7.96 s")]
)
async def test_a_cameras_unreadable_frames_are_reported_while_it_is_connected(caplog, damaged_count, report):
    image = encode_jpeg(create_phase_image("i", 128, 64))
    images = [image] * 50 + [image[:2] + bytes(100)] * damaged_count
    if damaged_count == 1:  # The report is due when decoding resumes. With 200, it is due although it never does.
        images += [image] * 10
    is_finished = asyncio.Event()

    async def send_images(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
        for content in images:
            writer.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(content))
            writer.write(content + b"\r\n")
        await is_finished.wait()
        writer.close()

    async with await asyncio.start_server(send_images, "127.0.0.1", 0) as camera:
        with closing(sources.VideoSource(f"http://127.0.0.1:{camera.sockets[0].getsockname()[1]}/video")) as source:
            try:
                await source.open()
                await wait_until(lambda: "skipped" in caplog.text, 4)
            finally:
                is_finished.set()
    assert f"skipped {report}" in caplog.text
