"""Measures how the latency of an event grows from 1 subscriber to 200.

Real subscribers run on other machines. These share the server's cores, so they parse nothing, and only record when
bytes arrive.
"""

import asyncio
import time
from typing import cast

import typer
from harness import FAKE_MODELS_COMMAND, RunningServer, compute_percentiles_ms, print_measurement, start_server
from yarl import URL

from statecast_proto.v1.service_pb2 import SubscribeRequest

WATCH = "open drawer"
EVENT_COUNT = 100
POLL_INTERVAL_SECONDS = 0.06
DELIVERY_TIMEOUT_SECONDS = 5
# RFC 9113, sections 3.4 and 6.
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA_FRAME = 0
HEADERS_FRAME = 1
SETTINGS_FRAME = 4
END_STREAM_FLAG = 1
ACK_FLAG = 1
END_HEADERS_FLAG = 4


def encode_http2_frame(frame_type: int, flags: int, stream_id: int, payload: bytes = b"") -> bytes:
    """Return an HTTP/2 frame with its header."""
    return len(payload).to_bytes(3) + bytes([frame_type, flags]) + stream_id.to_bytes(4) + payload


def encode_grpc_request(stream_name: str) -> bytes:
    """Return all bytes that a client sends on a new connection to call Subscribe."""
    headers = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": b"/statecast.v1.StatecastService/Subscribe",
        b":authority": b"localhost",
        b"content-type": b"application/grpc",
        b"te": b"trailers",
    }
    # Literal header fields without indexing: RFC 7541, section 6.2.2.
    header_block = b"".join(b"\0%c%b%c%b" % (len(name), name, len(value), value) for name, value in headers.items())
    message = SubscribeRequest(stream=stream_name).SerializeToString()
    frames = [
        encode_http2_frame(SETTINGS_FRAME, 0, 0),
        encode_http2_frame(SETTINGS_FRAME, ACK_FLAG, 0),
        encode_http2_frame(HEADERS_FRAME, END_HEADERS_FLAG, 1, header_block),
        encode_http2_frame(DATA_FRAME, END_STREAM_FLAG, 1, len(message).to_bytes(5) + message),
    ]
    return HTTP2_PREFACE + b"".join(frames)


class Subscriber(asyncio.Protocol):
    """Sends `request`, and appends to `arrival_times` whenever it receives bytes that name the watch."""

    def __init__(self, request: bytes, arrival_times: list[float]) -> None:
        self._request = request
        self._arrival_times = arrival_times

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        cast(asyncio.Transport, transport).write(self._request)

    def data_received(self, data: bytes) -> None:
        if WATCH.encode() in data:
            self._arrival_times.append(time.perf_counter())


async def measure_fan_out(server: RunningServer, protocol_name: str, subscriber_count: int) -> None:
    """Print the latency from a ResetWatch call to its event, over all subscribers of `SSE` or `gRPC`."""
    stream_name = f"{protocol_name}{subscriber_count}"
    await server.client.add_watch(stream_name, WATCH)
    if protocol_name == "gRPC":
        url = URL(f"//{server.grpc_address}")
        request = encode_grpc_request(stream_name)
    else:
        url = URL(server.http_url)
        request = f"GET /v1/streams/{stream_name}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    loop = asyncio.get_running_loop()
    arrival_times: list[float] = []
    connections = [
        await loop.create_connection(lambda: Subscriber(request, arrival_times), "127.0.0.1", url.port or 0)
        for _ in range(subscriber_count)
    ]
    await asyncio.sleep(1)
    latencies_seconds = []
    for _ in range(EVENT_COUNT):
        arrival_times.clear()
        start_time = time.perf_counter()
        await server.client.reset_watch(stream_name, WATCH)
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        async with asyncio.timeout(DELIVERY_TIMEOUT_SECONDS):
            while len(arrival_times) < subscriber_count:
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        latencies_seconds += [arrival_time - start_time for arrival_time in arrival_times]
    for transport, _ in connections:
        transport.close()
    print_measurement(f"{subscriber_count} over {protocol_name}", **compute_percentiles_ms(latencies_seconds))


async def measure_server(worker_count: int) -> None:
    """Start a server with fake models, and measure each protocol and subscriber count."""
    async with start_server(f"--workers={worker_count}", command=FAKE_MODELS_COMMAND) as server:
        for protocol_name in ("SSE", "gRPC"):
            for subscriber_count in (1, 20, 200):
                await measure_fan_out(server, protocol_name, subscriber_count)


def main(workers: int = 0) -> None:
    """Print the latency percentiles of an event with 1, 20 and 200 subscribers."""
    asyncio.run(measure_server(workers))


if __name__ == "__main__":
    typer.run(main)
