"""Reads the values of `--watch` and `--procedure`. It needs no model, so a bad value is refused before loading."""

from pathlib import Path

from statecast_proto.json_format import parse_json
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.watch_drafts import parse_watch_name, parse_watch_words
from statecast_streaming.settings import is_change_file
from statecast_streaming.storage.procedure_file import parse_procedure

MAX_FILE_BYTES = 4 << 20


def read_procedure_argument(path: Path | None, *, accepts_any_text: bool = False) -> bytes | None:
    """Return the validated content of a procedure file, or None if `path` is None. Raises `InvalidInput`."""
    if path is None:
        return None
    try:
        with path.open("rb") as file:
            return parse_procedure(file.read(MAX_FILE_BYTES), accepts_any_text=accepts_any_text).source
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from error


def parse_watch_argument(text: str, *, for_teaching: bool = False, accepts_any_text: bool = False) -> api.Watch:
    """Return the watch for the path of a `.change` file, a `Watch` in JSON, or words. Raises `InvalidInput`.

    With `for_teaching`, words that do not parse are accepted as a name. With `accepts_any_text` they are accepted
    as a literal instruction.
    """
    if is_change_file(text):
        return api.Watch(taught=_read_change_file(text))
    if text.lstrip().startswith("{"):
        try:
            return parse_json(text, api.Watch())
        except ValueError as error:
            raise InvalidInput(f"cannot read the watch as JSON: {error}") from error
    if for_teaching:
        parse_watch_name(text, is_described=False)
    else:
        parse_watch_words(text, accepts_any_text=accepts_any_text)
    return api.Watch(change=text)


def _read_change_file(path: str) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise InvalidInput(f"{path} is too large to be a change file")
        return Path(path).read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
