"""The video that is packaged for `statecast demo`."""

from pathlib import Path

SAMPLE_VIDEO_PATH = Path(__file__).parent / "sample.mp4"
SAMPLE_WATCH = "open drawer"
SAMPLE_DESCRIPTION = "The sample is a rendered clip of a drawer that is pulled open from 3 s to 5 s."
