"""The service `~/verify`."""

from collections.abc import Mapping
from concurrent.futures import CancelledError

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from statecast_interfaces.srv import Verify

from statecast_client import AsyncClient, ReasonCode, StatecastError
from statecast_ros.camera import Camera, get_camera
from statecast_ros.loop_bridge import LoopBridge

MAX_DURATION_SECONDS = 86_400


class VerifyService:
    """Forwards each request to the server. A ROS service has no error status, so a failure is CANNOT_TELL."""

    def __init__(self, node: Node, client: AsyncClient, bridge: LoopBridge, cameras: Mapping[str, Camera]) -> None:
        self._client = client
        self._bridge = bridge
        self._cameras = cameras
        node.create_service(Verify, "~/verify", self._handle_request, callback_group=ReentrantCallbackGroup())

    async def _handle_request(self, request: Verify.Request, _: Verify.Response) -> Verify.Response:
        task = self._bridge.start_task(self._call_server(request))
        try:
            return await self._bridge.wait_for_result(task)
        except StatecastError as error:
            return _build_failure(str(error), error.code.name)
        except CancelledError:
            return _build_failure("the node is stopping", "UNAVAILABLE")

    async def _call_server(self, request: Verify.Request) -> Verify.Response:
        for name, seconds in (("look_back", request.look_back), ("max_frame_age", request.max_frame_age)):
            if not 0 <= seconds <= MAX_DURATION_SECONDS:
                raise StatecastError(f"{name} must be from 0 to {MAX_DURATION_SECONDS} s; got {seconds:g}")
        streams = [get_camera(self._cameras, stream).stream for stream in request.streams or self._cameras]
        reply = await self._client.verify(
            streams, request.instruction, look_back=request.look_back, max_frame_age=request.max_frame_age or None
        )
        reason_code = ReasonCode.Name(reply.reason_code).removeprefix("REASON_CODE_")
        return Verify.Response(
            outcome=reply.outcome, confidence=reply.confidence, reason=reply.reason, reason_code=reason_code
        )


def _build_failure(reason: str, reason_code: str) -> Verify.Response:
    return Verify.Response(outcome=Verify.Response.CANNOT_TELL, reason=reason, reason_code=reason_code)
