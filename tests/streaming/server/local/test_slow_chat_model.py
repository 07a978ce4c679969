"""A chat model that is too slow to answer all of a stream's questions in one request."""

from contextlib import closing
from dataclasses import replace

import pytest

from statecast_client import AsyncClient
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.language import Change
from statecast_streaming.core.verification.messages import Question, VerificationResult
from statecast_streaming.core.verification.records import create_verification_record
from statecast_streaming.runtime.verification import chat
from statecast_streaming.runtime.verification.invocation import call_verifier
from statecast_streaming.runtime.verification.verifier import BufferedFrame
from support.chat_server import create_completion, start_chat_server
from support.media import create_phase_image, encode_jpeg
from support.servers import start_test_server
from support.verified_stream import create_verdict, start_verified_stream

WATCHES = ["open drawer", "open fridge", "peel banana"]
FRAMES = [BufferedFrame(0, encode_jpeg(create_phase_image("i")))]
QUESTIONS = [Question(text, Change.parse(text)) for text in WATCHES]


@pytest.fixture
def chat_server():
    with start_chat_server(lambda _: create_completion("before")) as server:
        yield server


@pytest.fixture
def verifier(chat_server, monkeypatch):
    """Its first answer uses up its time."""
    monkeypatch.setattr(chat, "QUESTION_BUDGET_SECONDS", -1)
    with closing(chat.ChatVerifier(chat_server.url, "tiny")) as verifier:
        yield verifier


def test_a_call_stops_after_its_first_valid_answer_and_a_replay_asks_for_the_rest(chat_server, verifier):
    assert len(verifier.verify(FRAMES, QUESTIONS)) == 1
    assert len(call_verifier(verifier, FRAMES, QUESTIONS)) == 3
    chat_server.script.append(create_completion("perhaps"))
    assert len(verifier.verify(FRAMES, QUESTIONS)) == 2


async def test_each_watch_of_a_live_stream_gets_its_verdict_in_turn(models, chat_server, verifier):
    async with (
        start_test_server(models.replace_verifier(verifier), WATCHES) as server,
        AsyncClient(server.grpc_address) as client,
    ):
        reply = await client.push_frame("bench", create_phase_image("i"), capture_time=0, lock_step=True)
    assert [watch.verification for watch in reply.state.watches] == [pb.VERIFICATION_STATUS_IDLE] * 3
    assert len(chat_server.requests) == 3


def test_the_watch_with_the_oldest_verdict_is_asked_about_first(models):
    verified = start_verified_stream(models, *WATCHES[:2])
    verified.change_scene()
    request = verified.requests[-1]
    verified.change_scene()
    answered_request = replace(request, questions=request.questions[:1])
    result = VerificationResult(request.id, "scripted", (create_verdict("before"),))
    verified.collect_events(
        verified.stream.apply_verification_record(create_verification_record(answered_request, result))
    )
    assert [question.watch_id for question in verified.requests[-1].questions] == ["open fridge", "open drawer"]
