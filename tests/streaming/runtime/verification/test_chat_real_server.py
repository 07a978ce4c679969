"""`ChatVerifier` against a real server. To run it, set TEST_VERIFIER_URL, and TEST_VERIFIER_MODEL if there are several.

It checks the protocol and not the model's accuracy, so a model as small as SmolVLM2-256M-Video-Instruct will do.
"""

import io
import os
from contextlib import closing

import av
import pytest

from statecast.sample import SAMPLE_VIDEO_PATH, SAMPLE_WATCH
from statecast_streaming.core.language import Change
from statecast_streaming.core.verification.messages import Question
from statecast_streaming.runtime.verification.chat import ChatVerifier
from statecast_streaming.runtime.verification.verifier import BufferedFrame
from statecast_streaming.settings import Settings

URL = os.environ.get("TEST_VERIFIER_URL", "")
FRAME_STEP = 20
MAX_IMAGE_SIZE = (448, 448)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not URL, reason="TEST_VERIFIER_URL is not set")]


def read_sample_frames():
    frames = []
    with av.open(SAMPLE_VIDEO_PATH) as container:
        for frame in list(container.decode(video=0))[::FRAME_STEP]:
            image = frame.to_image()
            image.thumbnail(MAX_IMAGE_SIZE)
            buffer = io.BytesIO()
            image.save(buffer, "JPEG")
            frames.append(BufferedFrame(frame.time, buffer.getvalue()))
    return frames


def test_real_model_replies_with_one_of_the_words():
    settings = Settings(verifier=URL, verifier_model=os.environ.get("TEST_VERIFIER_MODEL", ""))
    with closing(ChatVerifier.from_settings(settings)) as verifier:
        (verdict,) = verifier.verify(read_sample_frames(), [Question(SAMPLE_WATCH, Change.parse(SAMPLE_WATCH))])
    assert sum(verdict.probabilities) == pytest.approx(1)
