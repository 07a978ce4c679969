"""A lossy, slow network on loopback, between WHIP publishers and a server.

    async with WhipRelay(server.url, loss_probability=0.02, delay_seconds=0.03) as relay:
        ...  # Publish to `relay.url`.

A test that posts its offer directly to the server passes the answer through `reroute_answer`.
"""

import asyncio
import random
import re
from contextlib import AsyncExitStack

import aiohttp
from aiohttp import web
from yarl import URL

HOST_CANDIDATE_ADDRESS = re.compile(r"(?<= )(\S+) (\d+)(?= typ host)")
FORWARDED_HEADERS = ("Authorization", "Content-Type", "Location", "Retry-After")


def is_rtp(packet):
    """RFC 7983 section 7, and RFC 5761 section 4."""
    return 128 <= packet[0] < 192 and not 192 <= packet[1] < 224


class WhipRelay:
    """Proxies WHIP's HTTP requests and its UDP packets. The public attributes may be changed at any time."""

    def __init__(self, server_url=None, *, loss_probability=0.0, delay_seconds=0.0, jitter_seconds=0.0, seed=0):
        self.server_url = server_url
        self.loss_probability = loss_probability
        self.delay_seconds = delay_seconds
        self.jitter_seconds = jitter_seconds
        self.should_drop = lambda packet: False
        """Selects packets to drop in addition to the random loss."""
        self.forwarded_count = 0
        self.dropped_count = 0
        self._random = random.Random(seed)
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        self._http = await self._stack.enter_async_context(aiohttp.ClientSession())
        runner = web.ServerRunner(web.Server(self._forward_request))
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = URL.build(scheme="http", host="127.0.0.1", port=runner.addresses[0][1])
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def reroute_answer(self, answer):
        """Return the SDP `answer` with the server's port replaced by one that stays open until the relay exits."""
        host, port = HOST_CANDIDATE_ADDRESS.search(answer).groups()
        transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: _RelayProtocol(self, (host, int(port))), local_addr=("127.0.0.1", 0)
        )
        self._stack.callback(transport.close)
        return HOST_CANDIDATE_ADDRESS.sub(f"127.0.0.1 {transport.get_extra_info('sockname')[1]}", answer)

    def forward_packet(self, packet, send):
        """Call `send(packet)` after the delay, unless the packet is dropped."""
        if self._random.random() < self.loss_probability or self.should_drop(packet):
            self.dropped_count += 1
            return
        self.forwarded_count += 1
        delay_seconds = self.delay_seconds + self._random.uniform(0, self.jitter_seconds)
        if delay_seconds:
            asyncio.get_running_loop().call_later(delay_seconds, send, packet)
        else:
            send(packet)

    async def _forward_request(self, request):
        url = URL(self.server_url).join(request.rel_url)
        body = await request.read()
        try:
            async with self._http.request(request.method, url, data=body, headers=_select_headers(request)) as response:
                body = await response.read()
        except aiohttp.ClientError:
            return web.Response(status=503)
        if response.status == 201:
            body = (await self.reroute_answer(body.decode())).encode()
        return web.Response(status=response.status, body=body, headers=_select_headers(response))


def _select_headers(message):
    return {name: message.headers[name] for name in FORWARDED_HEADERS if name in message.headers}


class _RelayProtocol(asyncio.DatagramProtocol):
    """The UDP socket between one publisher and the server."""

    def __init__(self, relay, server_address):
        self._relay = relay
        self._server_address = server_address
        self._publisher_address = None

    def connection_made(self, transport):
        self._transport = transport

    def datagram_received(self, packet, source_address):
        if source_address == self._server_address:
            target_address = self._publisher_address
        else:
            self._publisher_address = source_address
            target_address = self._server_address
        self._relay.forward_packet(packet, lambda packet: self._send_packet(packet, target_address))

    def _send_packet(self, packet, target_address):
        if not self._transport.is_closing():
            self._transport.sendto(packet, target_address)
