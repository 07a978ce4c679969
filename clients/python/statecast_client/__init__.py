"""The Python client for Statecast. Responses and events are the API's protobuf messages."""

from statecast_client.asynchronous import AsyncClient
from statecast_client.blocking import Client
from statecast_client.errors import NotFound, StatecastError, StreamLost, TimedOut, Unavailable
from statecast_proto.durations import seconds_of
from statecast_proto.v1.events_pb2 import Event, Kind, Phase, StepStatus, StreamStatus, VerificationStatus
from statecast_proto.v1.service_pb2 import Outcome, ReasonCode

__all__ = [
    "AsyncClient",
    "Client",
    "Event",
    "Kind",
    "NotFound",
    "Outcome",
    "Phase",
    "ReasonCode",
    "StatecastError",
    "StepStatus",
    "StreamLost",
    "StreamStatus",
    "TimedOut",
    "Unavailable",
    "VerificationStatus",
    "seconds_of",
]
