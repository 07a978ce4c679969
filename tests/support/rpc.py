"""gRPC calls that many tests make. The default stream is `bench`."""

from datetime import timedelta

import grpc
import pytest

from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import service_pb2 as api
from support.media import SAMPLES_PER_SECOND, create_phase_image, encode_jpeg

# The fields of a TeachRequest that cover the transition of a script that starts with "iiiitttt".
TRANSITION_INTERVAL = {"start_offset": timedelta(seconds=0.9), "end_offset": timedelta(seconds=2)}


def build_push_requests(script, stream="bench", start_seconds=1000):
    """Return a request for each letter of `script`, with capture times one sample apart from `start_seconds`."""
    return [
        api.PushFrameRequest(
            stream=stream,
            image=encode_jpeg(create_phase_image(letter)),
            capture_time=create_timestamp(round((start_seconds + index / SAMPLES_PER_SECOND) * 1e9)),
        )
        for index, letter in enumerate(script)
    ]


async def push_script(rpc, script, stream="bench", start_seconds=1000):
    """Push a frame for each letter of `script`, faster than real time, and return the responses."""
    return [await rpc.PushFrame(request) for request in build_push_requests(script, stream, start_seconds)]


async def get_error_code(call):
    """Return the name of the status code of `call`, which must fail with a message."""
    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await call
    assert failure.value.details()
    return failure.value.code().name


async def get_state(rpc, stream="bench"):
    return await rpc.GetState(api.GetStateRequest(stream=stream))


async def get_watch_ids(rpc, stream="bench"):
    return [watch.watch_id for watch in (await get_state(rpc, stream)).watches]


async def list_streams(rpc):
    """Return the streams by name, in the server's order."""
    return {stream.name: stream for stream in (await rpc.ListStreams(api.ListStreamsRequest())).streams}


async def delete_and_read_events(rpc, subscription, stream="bench"):
    """Delete `stream`, which ends `subscription`, and return the subscription's unread events."""
    await rpc.DeleteStream(api.DeleteStreamRequest(stream=stream))
    return [event async for event in subscription]
