import base64
import io
from fractions import Fraction
from html.parser import HTMLParser

import av
import numpy as np
from PIL import Image

from statecast_streaming.offline.replay import replay_file
from statecast_streaming.offline.report import write_report
from support.media import GREY_LEVEL_STEP, PHASE_LETTERS, create_phase_image, write_scripted_video


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_report_shows_each_phase_and_escapes_names(models, tmp_path):
    video_path = write_scripted_video(tmp_path / "<script>a&b.mp4", "__iiiiiittttEEEEEE")
    watches = models.build_specs_from_arguments(["open <iframe src=x> 'drawer'"])
    events = list(replay_file(video_path, models, watches, 4))
    videos = [(video_path, events), (tmp_path / "missing.mcap", events), (tmp_path / "empty", [])]
    write_report(tmp_path / "page.html", videos)
    page = ParsedPage(tmp_path / "page.html")
    assert not {"script", "iframe", "link"} & {tag for tag, _ in page.tags}
    for text in (
        "<script>a&b.mp4",
        "open <iframe src=x> 'drawer'",
        "completed at 0:03",
        "missing.mcap",
        "expected next",
    ):
        assert text in page.text
    sources = [
        attributes["src"].removeprefix("data:image/jpeg;base64,") for _, attributes in page.tags if "src" in attributes
    ]
    grey_levels = [np.mean(Image.open(io.BytesIO(base64.b64decode(source)))) for source in sources]
    assert [PHASE_LETTERS[int(grey_level // GREY_LEVEL_STEP)] for grey_level in grey_levels] == ["i", "t", "E"]


def test_thumbnails_use_the_pixel_aspect_of_the_main_stream(models, tmp_path):
    video_path = tmp_path / "anamorphic.mkv"
    with av.open(video_path, "w") as container:
        preview_stream = container.add_stream("libx264", 4, width=16, height=16)
        preview_stream.disposition = 0
        main_stream = container.add_stream("libx264", 4, width=64, height=64)
        main_stream.cctx.sample_aspect_ratio = Fraction(2)
        main_stream.disposition = av.stream.Disposition.default.value
        for index in range(8):
            for stream in (preview_stream, main_stream):
                frame = av.VideoFrame.from_ndarray(
                    create_phase_image("i", stream.cctx.width, stream.cctx.height), "rgb24"
                )
                frame.pts = index
                container.mux(stream.encode(frame))
        container.mux([*preview_stream.encode(), *main_stream.encode()])
    events = list(replay_file(video_path, models, models.build_specs_from_arguments(["open drawer"]), 4))
    write_report(tmp_path / "page.html", [(video_path, events)])
    (source,) = [attributes["src"] for _, attributes in ParsedPage(tmp_path / "page.html").tags if "src" in attributes]
    assert Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).size == (480, 240)
