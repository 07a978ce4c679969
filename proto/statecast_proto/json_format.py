"""The JSON form of a message, as Server-Sent Events and `--json` carry it."""

import json
from typing import TypeVar

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from google.protobuf.message import Message

MessageT = TypeVar("MessageT", bound=Message)
MAX_ERROR_LENGTH = 300


def format_json(message: Message) -> str:
    """Return `message` as one line of JSON.

    Zeros and `false` are written out, so that readers need not know protobuf's defaults. An observation event has no
    `sequence` key.
    """
    fields = MessageToDict(message, always_print_fields_with_no_presence=True)
    if "observation" in fields:
        del fields["sequence"]
    return json.dumps(fields)


def parse_json(text: str | bytes, message: MessageT) -> MessageT:
    """Merge the JSON object in `text` into `message`, and return `message`.

    Any invalid `text` raises `ValueError`, with one line of at most `MAX_ERROR_LENGTH` characters.
    """
    try:
        fields = json.loads(text)
        if not isinstance(fields, dict):
            raise ValueError("expected an object")
        return ParseDict(fields, message)
    # Protobuf's runtime raises SystemError for a field name that contains an unpaired surrogate.
    except (ValueError, TypeError, OverflowError, RecursionError, SystemError, ParseError) as error:
        cause = error.__cause__ if isinstance(error, SystemError) else error
        first_line = str(cause).partition("\n")[0][:MAX_ERROR_LENGTH]
        raise ValueError(first_line.encode(errors="replace").decode()) from error
