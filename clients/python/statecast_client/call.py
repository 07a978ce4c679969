"""Defines each RPC method once, so that it blocks on `Client` and is a coroutine on `AsyncClient`."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from google.protobuf.message import Message

Parameters = ParamSpec("Parameters")
ResponseT = TypeVar("ResponseT")
DEFAULT_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Call(Generic[ResponseT]):
    """A unary RPC that has not been sent. The type of `request` selects the method."""

    request: Message
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    check_response: Callable[[ResponseT], None] = lambda response: None
    """Raises if a response with the status OK reports a failure."""

    def send_request(self, stub: object, metadata: object) -> Any:
        """Call the method on `stub`. A blocking stub returns the response, and an asyncio stub an awaitable."""
        method = getattr(stub, self.request.DESCRIPTOR.name.removesuffix("Request"))
        return method(self.request, timeout=self.timeout_seconds, metadata=metadata)


class BlockingExecutor(Protocol):
    """A client whose calls block."""

    def execute_call(self, call: Call[ResponseT]) -> ResponseT:
        """Send `call` and return its response."""


class AsyncExecutor(Protocol):
    """A client whose calls are coroutines."""

    async def execute_call(self, call: Call[ResponseT]) -> ResponseT:
        """Send `call` and return its response."""


class rpc_method(Generic[Parameters, ResponseT]):
    """Decorates a method that builds a `Call`. Calling the decorated method executes that call on the client."""

    def __init__(self, build_call: Callable[Concatenate[Any, Parameters], Call[ResponseT]]) -> None:
        self._build_call = build_call

    @overload
    def __get__(self, client: AsyncExecutor, owner: type) -> Callable[Parameters, Coroutine[Any, Any, ResponseT]]: ...
    @overload
    def __get__(self, client: BlockingExecutor, owner: type) -> Callable[Parameters, ResponseT]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        @wraps(self._build_call)
        def execute_method(client: Any, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
            return client.execute_call(self._build_call(client, *args, **kwargs))

        return execute_method.__get__(client, owner)
