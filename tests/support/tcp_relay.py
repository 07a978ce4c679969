"""A TCP proxy on loopback whose connections a test can break."""

import asyncio
import contextlib
from functools import partial


class TcpRelay:
    def __init__(self):
        self.connection_count = 0
        """Connections accepted since the start, closed ones included."""
        self._copy_tasks = set()
        self._dropping_tasks = set()

    async def start(self, port):
        """Listen on `self.address`, and forward each connection to `port`."""
        self._listener = await asyncio.start_server(partial(self._forward_connection, port), "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"

    def close(self):
        self._listener.close()
        self.close_connections()

    def close_connections(self):
        """Close the open connections. New ones are still accepted."""
        for task in self._copy_tasks:
            task.cancel()

    def drop_traffic(self):
        """Discard all further data on the open connections, without closing them."""
        self._dropping_tasks |= self._copy_tasks

    async def _forward_connection(self, port, client_reader, client_writer):
        self.connection_count += 1
        try:
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        except ConnectionError:
            client_writer.close()
            return
        self._copy_tasks.add(asyncio.create_task(self._copy_data(client_reader, server_writer)))
        self._copy_tasks.add(asyncio.create_task(self._copy_data(server_reader, client_writer)))

    async def _copy_data(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                if asyncio.current_task() not in self._dropping_tasks:
                    writer.write(data)
