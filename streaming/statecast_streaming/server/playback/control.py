"""Serves `PlaybackService`, through which the pytest fixture starts and scripts one session at a time."""

import secrets
from functools import partial
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from statecast_proto.durations import create_duration
from statecast_proto.v1 import playback_pb2 as control
from statecast_streaming.errors import Conflict
from statecast_streaming.server.playback.session import PlaybackSession
from statecast_streaming.server.security.access import authenticate_header
from statecast_streaming.server.transports.grpc_server import SERVER_OPTIONS, CallContext, GrpcServer
from statecast_streaming.server.transports.statuses import CLIENT_VISIBLE_ERRORS, get_error_status

HOST = "127.0.0.1"
SERVICE_DESCRIPTOR = control.DESCRIPTOR.services_by_name["PlaybackService"]


class ControlServer:
    """Listens on a free port of loopback. Calls need `token`, because `PlayFile` opens a path that the caller names."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe()
        self._server = grpc.aio.server(options=SERVER_OPTIONS)
        self.address = f"{HOST}:{self._server.add_insecure_port(f'{HOST}:0')}"
        self._session: tuple[PlaybackSession, GrpcServer] | None = None
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            method.name: grpc.unary_unary_rpc_method_handler(
                partial(self._handle_call, GetMessageClass(method.input_type))
            )
            for method in SERVICE_DESCRIPTOR.methods
        }
        generic_handler = grpc.method_handlers_generic_handler(SERVICE_DESCRIPTOR.full_name, handlers)
        self._server.add_generic_rpc_handlers([generic_handler])

    async def start(self) -> None:
        """Accept calls."""
        await self._server.start()

    async def stop(self) -> None:
        """Stop the session, and refuse further calls."""
        await self._stop_session()
        await self._server.stop(None)

    async def _handle_call(self, request_type: type[Message], content: bytes, context: CallContext) -> bytes:
        try:
            authenticate_header(self.token, str(dict(context.invocation_metadata() or ()).get("authorization", "")))
            response = await self._execute_request(request_type.FromString(content))
        except CLIENT_VISIBLE_ERRORS as error:
            await context.abort(get_error_status(error).grpc_code, str(error))
        return response.SerializeToString()

    async def _execute_request(self, request: Message) -> Message:
        match request:
            case control.StartSessionRequest():
                return await self._start_session(request)
            case control.StopSessionRequest():
                await self._stop_session()
            case control.ScriptChangeRequest():
                self._get_session().script_change(request)
            case control.ScriptCameraRequest():
                await self._get_session().script_camera(request)
            case control.PlayFileRequest():
                await self._get_session().play_file(request)
            case control.AdvanceTimeRequest():
                await self._get_session().advance_time(request)
            case control.GetTimeRequest():
                return create_duration(self._get_session().clock.get_time())
            case control.ListCallsRequest():
                return control.ListCallsResponse(calls=self._get_session().calls)
        return Empty()

    def _get_session(self) -> PlaybackSession:
        if self._session is None:
            raise Conflict("there is no session; call StartSession first")
        return self._session[0]

    async def _start_session(self, request: control.StartSessionRequest) -> control.StartSessionResponse:
        await self._stop_session()
        session = PlaybackSession(accepts_any_text=request.accepts_any_text)
        listener = GrpcServer(f"{HOST}:0")
        self._session = (session, listener)
        await listener.start(session)
        return control.StartSessionResponse(address=f"{HOST}:{listener.port}")

    async def _stop_session(self) -> None:
        if self._session:
            session, listener = self._session
            self._session = None
            await session.close()
            await listener.stop(0)
