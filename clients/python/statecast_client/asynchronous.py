"""The client for asyncio."""

import asyncio
from collections.abc import AsyncGenerator
from pathlib import Path

import grpc

from statecast_client.call import Call, ResponseT
from statecast_client.connection import DEFAULT_ADDRESS, Connection
from statecast_client.cursor import SubscriptionCursor
from statecast_client.errors import convert_rpc_error
from statecast_client.methods import RpcMethods
from statecast_proto.v1.events_pb2 import Event
from statecast_proto.v1.service_pb2_grpc import StatecastServiceStub


class AsyncClient(RpcMethods):
    """`Client`, with every method a coroutine. Create it inside the event loop that will use it."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        certificate: str | Path | None = None,
        insecure: bool = False,
    ) -> None:
        self._connection = Connection(address, token, certificate, insecure)
        self._channel = self._connection.open_channel(grpc.aio.insecure_channel, grpc.aio.secure_channel)
        self._stub = StatecastServiceStub(self._channel)
        self._is_closed = False

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the channel, and cancel the calls in progress."""
        self._is_closed = True
        await self._channel.close()

    async def execute_call(self, call: Call[ResponseT]) -> ResponseT:
        """Send `call` and return its response. Every failure raises a `StatecastError`."""
        try:
            response: ResponseT = await call.send_request(self._stub, self._connection.metadata)
        except grpc.RpcError as error:
            raise convert_rpc_error(error, self._connection.address) from None
        call.check_response(response)
        return response

    async def events(
        self, stream: str, *, after: int | None = None, observations: bool = False
    ) -> AsyncGenerator[Event, None]:
        """Yield the events of `stream`, as `Client.events` does."""
        cursor = SubscriptionCursor(stream, after, observations)
        while not self._is_closed:
            subscription = self._stub.Subscribe(cursor.request, metadata=self._connection.metadata)
            failure = None
            try:
                async for event in subscription:
                    cursor.record_event(event)
                    yield event
            except grpc.RpcError as error:
                failure = convert_rpc_error(error, self._connection.address)
            finally:
                subscription.cancel()
            if cursor.is_stream_deleted:
                return
            backoff_seconds = cursor.handle_disconnect(failure)
            await asyncio.sleep(backoff_seconds)
