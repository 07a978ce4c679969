"""Writes frames as H.264."""

from collections.abc import Sequence
from pathlib import Path

import av

from statecast_engines.caching.atomic_write import write_atomically
from statecast_engines.engine import Array


def write_video(path: Path, images: Sequence[Array], fps: int) -> None:
    """Encode RGB `images` of one size, and replace `path` atomically. Equal inputs give identical files."""
    with (
        write_atomically(path) as temporary_path,
        av.open(str(temporary_path), "w", options={"movflags": "faststart"}) as container,
    ):
        # x264's output varies with its thread count, and from run to run with mbtree on.
        stream = container.add_stream("libx264", rate=fps, options={"crf": "25", "threads": "1", "mbtree": "0"})
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.cctx.pix_fmt = "yuv420p"
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
