"""The blocking client."""

import threading
from collections.abc import Generator
from pathlib import Path

import grpc

from statecast_client.call import Call, ResponseT
from statecast_client.connection import DEFAULT_ADDRESS, Connection
from statecast_client.cursor import SubscriptionCursor
from statecast_client.errors import convert_rpc_error
from statecast_client.methods import RpcMethods
from statecast_proto.v1.events_pb2 import Event
from statecast_proto.v1.service_pb2_grpc import StatecastServiceStub


class Client(RpcMethods):
    """A connection to a server, which threads may share.

    `token` and `certificate` (a PEM file to trust) default to STATECAST_TOKEN and STATECAST_CERTIFICATE.
    TLS is used with a certificate or off loopback, unless `insecure` is set.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        certificate: str | Path | None = None,
        insecure: bool = False,
    ) -> None:
        self._connection = Connection(address, token, certificate, insecure)
        self._channel = self._connection.open_channel(grpc.insecure_channel, grpc.secure_channel)
        self._stub = StatecastServiceStub(self._channel)
        self._closed = threading.Event()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the channel, and end the loops over `events` in other threads."""
        self._closed.set()
        self._channel.close()

    def execute_call(self, call: Call[ResponseT]) -> ResponseT:
        """Send `call` and return its response. Every failure raises a `StatecastError`."""
        try:
            response: ResponseT = call.send_request(self._stub, self._connection.metadata)
        except grpc.RpcError as error:
            raise convert_rpc_error(error, self._connection.address) from None
        call.check_response(response)
        return response

    def events(
        self, stream: str, *, after: int | None = None, observations: bool = False
    ) -> Generator[Event, None, None]:
        """Yield a snapshot, or the events after the sequence number `after`, and then each new event exactly once.

        It reconnects after a failure, and ends when the stream is deleted. With `observations`, it also yields each
        analysed frame's probabilities.
        """
        cursor = SubscriptionCursor(stream, after, observations)
        while not self._closed.is_set():
            subscription = self._stub.Subscribe(cursor.request, metadata=self._connection.metadata)
            failure = None
            try:
                for event in subscription:
                    cursor.record_event(event)
                    yield event
            except grpc.RpcError as error:
                failure = convert_rpc_error(error, self._connection.address)
            finally:
                subscription.cancel()
            if cursor.is_stream_deleted or self._closed.is_set():
                return
            backoff_seconds = cursor.handle_disconnect(failure)
            self._closed.wait(backoff_seconds)
