"""Reads the serialized messages of one storage file of a bag: MCAP, SQLite or ROS 1. It never writes beside it."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple, Protocol

from mcap.reader import SeekingReader

COMPRESSED_SUFFIX = ".zstd"


class Topic(NamedTuple):
    """A topic, whose `message_type` is spelt as the bag spells it."""

    name: str
    message_type: str
    message_count: int


class BagIndex(NamedTuple):
    """What a bag or one of its files holds. A name occurs in `topics` once for each of its channels."""

    topics: list[Topic]
    duration_ns: int


class MessageSchema(NamedTuple):
    """How a message is serialized."""

    message_type: str
    encoding: str
    """As MCAP names it: `cdr`, `ros1`, `protobuf` and so on."""
    definition: str
    """The text of the type's `.msg` file. Empty if the bag has no definition in that syntax."""


class StoredMessage(NamedTuple):
    """A serialized message, which may be compressed by itself."""

    log_time_ns: int
    content: bytes
    schema: MessageSchema


class Storage(Protocol):
    """An open storage file. Its methods raise the errors of the format's library."""

    def read_index(self) -> BagIndex:
        """Return the file's topics and duration."""

    def read_messages(self, topic_name: str) -> Iterator[StoredMessage]:
        """Yield the messages of one topic in the order in which a player publishes them."""


class _McapStorage:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._reader = SeekingReader(stack.enter_context(path.open("rb")), validate_crcs=True)
        try:
            self._summary = self._reader.get_summary()
        except Exception as error:  # What was taken for the footer may be any bytes.
            raise ValueError("it is cut short or damaged at its end; repair it with `mcap recover`") from error

    def read_index(self) -> BagIndex:
        summary = self._summary
        statistics = summary.statistics if summary else None
        if not (summary and summary.schemas and statistics and statistics.channel_message_counts):
            return self._scan_messages()
        topics = [
            Topic(channel.topic, schema.name, statistics.channel_message_counts.get(channel.id, 0))
            for channel in summary.channels.values()
            if (schema := summary.schemas.get(channel.schema_id))
        ]
        return BagIndex(topics, statistics.message_end_time - statistics.message_start_time)

    def read_messages(self, topic_name: str) -> Iterator[StoredMessage]:
        # Without an index, the library would load every message to sort them.
        has_index = bool(self._summary and self._summary.chunk_indexes)
        for schema, channel, message in self._reader.iter_messages([topic_name], log_time_order=has_index):
            if schema:
                definition = schema.data.decode() if schema.encoding in ("ros1msg", "ros2msg") else ""
                message_schema = MessageSchema(schema.name, channel.message_encoding, definition)
                yield StoredMessage(message.log_time, message.data, message_schema)

    def _scan_messages(self) -> BagIndex:
        counts: Counter[tuple[str, str]] = Counter()
        start_ns = end_ns = 0
        for schema, channel, message in self._reader.iter_messages(log_time_order=False):
            counts[channel.topic, schema.name if schema else ""] += 1
            start_ns = start_ns or message.log_time
            end_ns = max(end_ns, message.log_time)
        return BagIndex([Topic(*key, count) for key, count in counts.items()], end_ns - start_ns)


class _SqliteStorage:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        # Unless a database is immutable, even a reader creates -shm and -wal files beside it.
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        self._database = stack.enter_context(closing(sqlite3.connect(uri, uri=True, check_same_thread=False)))

    def read_index(self) -> BagIndex:
        rows = self._database.execute(
            "SELECT name, type, message_count FROM topics"
            " JOIN (SELECT topic_id, count(*) AS message_count FROM messages GROUP BY topic_id) ON topic_id = id"
        )
        topics = [Topic(*row) for row in rows]
        (duration_ns,) = self._database.execute("SELECT max(timestamp) - min(timestamp) FROM messages").fetchone()
        return BagIndex(topics, duration_ns or 0)

    def read_messages(self, topic_name: str) -> Iterator[StoredMessage]:
        definitions = self._read_definitions()
        query = "SELECT id, type, serialization_format FROM topics WHERE name = ?"
        schemas_by_topic_id = {
            topic_id: MessageSchema(message_type, encoding, definitions.get(message_type, ""))
            for topic_id, message_type, encoding in self._database.execute(query, [topic_name])
        }
        query = (
            "SELECT timestamp, data, topic_id FROM messages"
            " WHERE topic_id IN (SELECT id FROM topics WHERE name = ?) ORDER BY timestamp"
        )
        for log_time_ns, content, topic_id in self._database.execute(query, [topic_name]):
            yield StoredMessage(log_time_ns, content, schemas_by_topic_id[topic_id])

    def _read_definitions(self) -> dict[str, str]:
        """Bags from before ROS 2 Iron have no such table."""
        if not self._database.execute("PRAGMA table_info(message_definitions)").fetchall():
            return {}
        query = "SELECT topic_type, encoded_message_definition FROM message_definitions WHERE encoding = 'ros2msg'"
        return dict(self._database.execute(query))


class _Ros1Storage:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        from rosbags.rosbag1 import Reader  # Deferred: it is an optional dependency.

        self._reader = stack.enter_context(Reader(path))

    def read_index(self) -> BagIndex:
        topics = [Topic(entry.topic, entry.msgtype, entry.msgcount) for entry in self._reader.connections]
        return BagIndex(topics, self._reader.duration)

    def read_messages(self, topic_name: str) -> Iterator[StoredMessage]:
        connections = [connection for connection in self._reader.connections if connection.topic == topic_name]
        for connection, log_time_ns, content in self._reader.messages(connections):
            yield StoredMessage(log_time_ns, content, MessageSchema(connection.msgtype, "ros1", connection.msgdef.data))


STORAGE_CLASSES_BY_SUFFIX: dict[str, Callable[[Path, ExitStack], Storage]] = {
    ".mcap": _McapStorage,
    ".db3": _SqliteStorage,
    ".bag": _Ros1Storage,
}


@contextmanager
def open_storage(path: Path) -> Iterator[Storage]:
    """Open a storage file. A `.zstd` file is decompressed into a private temporary file until the block ends."""
    path.stat()  # SQLite's own error would not say that the file is missing.
    with ExitStack() as stack:
        suffix = path.suffix.lower()
        if suffix == COMPRESSED_SUFFIX:
            suffix = path.with_suffix("").suffix.lower()
            temporary_file = stack.enter_context(NamedTemporaryFile(prefix="statecast-", suffix=suffix))
            with zstd.open(path) as compressed_file:
                shutil.copyfileobj(compressed_file, temporary_file)
            temporary_file.flush()
            path = Path(temporary_file.name)
        yield STORAGE_CLASSES_BY_SUFFIX[suffix](path, stack)
