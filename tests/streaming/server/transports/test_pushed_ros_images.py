"""`PushFrame` with the fields of a ROS message. The tests of bags cover each encoding's decoder."""

import grpc
import numpy as np
import pytest

from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.offline.replay import replay_file
from support.events import get_phase_names
from support.media import create_phase_image, encode_png
from support.servers import start_test_server


def build_padded_bayer_fields(letter):
    rows = np.pad(create_phase_image(letter)[..., 0], ((0, 0), (0, 32)), constant_values=255)
    return {"ros_image": api.RosImage(width=32, height=16, encoding="bayer_rggb8", step=64, data=rows.tobytes())}


def build_compressed_fields(letter):
    content = encode_png(create_phase_image(letter))
    return {"ros_compressed_image": api.RosCompressedImage(format="rgb8; png compressed bgr8", data=content)}


@pytest.mark.parametrize("build_fields", [build_padded_bayer_fields, build_compressed_fields])
async def test_ros_images_are_analysed_and_recorded(models, tmp_path, build_fields):
    async with start_test_server(models, record=tmp_path) as server:
        for index, letter in enumerate("iiiittttEEEE"):
            capture_time = create_timestamp(index * 250_000_000)
            await server.rpc.PushFrame(
                api.PushFrameRequest(stream="bench", capture_time=capture_time, **build_fields(letter))
            )
        assert server.get_cache().state.watches[0].witnessed
    (path,) = tmp_path.iterdir()
    phase_names = get_phase_names(replay_file(path, models, [], 4, from_video=True))
    assert phase_names[-3:] == ["INITIAL", "TRANSITIONING", "END"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ros_image": {"width": 1, "height": 1, "encoding": "16UC1", "step": 2, "data": b"12"}}, "'16UC1' is depth"),
        ({"ros_image": {"width": 2, "height": 2, "encoding": "rgb8", "step": 6, "data": b"12"}}, "does not fit"),
        ({"ros_image": {}}, "got 0 x 0"),
        ({"ros_compressed_image": {"format": "16UC1; compressedDepth", "data": b"12"}}, "is depth"),
        ({"ros_compressed_image": {"format": "h264", "data": b"12"}}, "neither JPEG nor PNG"),
    ],
)
async def test_an_unusable_ros_image_is_refused_with_its_cause(server, fields, cause):
    with pytest.raises(grpc.aio.AioRpcError, match=cause) as failure:
        await server.rpc.PushFrame(api.PushFrameRequest(stream="bench", **fields))
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT
