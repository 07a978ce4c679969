"""The API's request types, and their parsing. Past the transports, a request's type identifies its RPC."""

from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from statecast_proto.json_format import parse_json
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput

MAX_REQUEST_BYTES = 32 << 20
SERVICE_DESCRIPTOR = api.DESCRIPTOR.services_by_name["StatecastService"]
REQUEST_TYPES = {method.name: GetMessageClass(method.input_type) for method in SERVICE_DESCRIPTOR.methods}
RPC_NAMES = {request_type: name for name, request_type in REQUEST_TYPES.items()}

# The requests that need a stream's core or a model, but no frame.
type CoreRequest = (
    api.CreateStreamRequest
    | api.AddWatchRequest
    | api.ResetWatchRequest
    | api.RemoveWatchRequest
    | api.ReportActionRequest
    | api.TeachRequest
    | api.SetProcedureRequest
    | api.RemoveProcedureRequest
    | api.SetStepRequest
    | api.PredictNextStateRequest
    | api.RankCandidatesRequest
    | api.ScoreLiveViewRequest
)
# Each `Backend` executes these in its own way. It gets a `VerifyRequest` for one stream at a time.
type BackendRequest = CoreRequest | api.PushFrameRequest | api.VerifyRequest
# The requests that need only the stream registry. `StatecastService` answers these for every backend.
type RegistryRequest = (
    api.ListStreamsRequest
    | api.GetStreamRequest
    | api.DeleteStreamRequest
    | api.GetStateRequest
    | api.WaitForStateRequest
    | api.AnticipateRequest
)
type UnaryRequest = BackendRequest | RegistryRequest


def parse_binary_request(rpc_name: str, content: bytes) -> Any:
    """Parse protobuf's wire format into a `REQUEST_TYPES[rpc_name]`. Raises `InvalidInput`."""
    try:
        return REQUEST_TYPES[rpc_name].FromString(content)
    except DecodeError as error:
        raise InvalidInput(f"the request is not a {rpc_name}Request") from error


def parse_json_request(rpc_name: str, content: bytes) -> Any:
    """Parse JSON into a `REQUEST_TYPES[rpc_name]`. Empty `content` counts as `{}`. Raises `InvalidInput`."""
    try:
        return parse_json(content or b"{}", REQUEST_TYPES[rpc_name]())
    except ValueError as error:
        raise InvalidInput(f"the body is not a {rpc_name}Request in JSON: {error}") from error
