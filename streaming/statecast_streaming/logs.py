"""Logging to standard error, and the escaping of all text that is written to a terminal."""

import logging
import re

PACKAGES = ("statecast", "statecast_engines", "statecast_streaming", "statecast_training")

# C0 and C1 controls, line and paragraph separators, bidirectional overrides, and the surrogates of undecodable bytes.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    r"""Return `text` as one line that a terminal only displays: a line feed becomes `\n`, and an escape `\x1b`."""
    return CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _SingleLineFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape_control_characters(record.message)


def set_up_logging(log_format: str = "text") -> None:
    """Log to standard error as `text` or `json`: Statecast's loggers from INFO up, and all others from WARNING."""
    logging.basicConfig(level=logging.WARNING, force=True)
    logging.root.handlers[0].setFormatter(_create_json_formatter() if log_format == "json" else _SingleLineFormatter())
    for package in PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
    # A request that cannot be parsed is logged with its bytes, and those may hold a token.
    logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)


def _create_json_formatter() -> logging.Formatter:
    from pythonjsonlogger.json import JsonFormatter

    renamed_fields = {"levelname": "level", "name": "logger"}
    return JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=renamed_fields, timestamp=True)


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    is_parse_error = record.exc_info and type(record.exc_info[1]).__module__ == "aiohttp.http_exceptions"
    return not is_parse_error
