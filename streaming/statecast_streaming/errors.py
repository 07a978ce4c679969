"""Errors that a user can act on. Each message is one line that names the cause."""

import difflib
from collections.abc import Iterable
from typing import Self


class StatecastError(Exception):
    """The base of every error that is reported by its message alone, without a traceback."""


class InvalidInput(StatecastError):
    """An argument, request or file is malformed or out of range."""


class NotFound(StatecastError):
    """The named stream, watch, step or session does not exist."""


class AlreadyExists(StatecastError):
    """The name or id is in use."""


class Conflict(StatecastError):
    """The request is well formed, but the stream's current state does not allow it."""


class LoadError(Conflict):
    """A saved stream is damaged, or does not fit this server's models or settings. Retrying does not help."""

    @classmethod
    def from_cause(cls, name: str, cause: str) -> Self:
        """Return the error for the saved stream `name`."""
        return cls(f"the saved stream {name!r} cannot be loaded: {cause}. It is kept until DeleteStream removes it")


class LimitReached(StatecastError):
    """A limit on a count or a rate would be exceeded."""


class OverCapacity(LimitReached):
    """A new publisher's video would slow the admitted streams too much. A later retry may succeed."""


class SubscriptionOverflow(StatecastError):
    """A subscriber left too many events unread. It may resume from its last sequence number."""


class Unauthenticated(StatecastError):
    """The token is missing, invalid or expired."""


class PermissionDenied(StatecastError):
    """The token's scope, or the request's origin, does not allow the operation."""


class Unavailable(StatecastError):
    """A transient failure. A retry may succeed."""


def format_suggestion(word: str, known_words: Iterable[str]) -> str:
    """Return a message suffix that suggests the closest of `known_words`, or an empty string if none is close."""
    matches = difflib.get_close_matches(word, list(known_words), n=1)
    return f"; did you mean {matches[0]!r}?" if matches else ""
