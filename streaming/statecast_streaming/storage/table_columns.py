"""Maps the names in a table's header to the columns that a reader expects."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from statecast_streaming.errors import InvalidInput

FILE_ALIASES = ("video", "filename", "file_name", "path", "file_path", "video_file", "video_path", "clip")
START_ALIASES = ("start", "starts", "begin", "start_time", "start_offset", "start_timestamp")
END_ALIASES = ("end", "ends", "stop", "finish", "end_time", "stop_time", "end_offset", "stop_timestamp")
UNIT_SUFFIX = re.compile(r"(_in)?_(s|secs?|seconds)$")
MIN_TYPO_SIMILARITY = 0.75
MAX_NAME_LENGTH = 100


def normalize_name(text: str) -> str:
    """Return the snake_case form of a header cell, without a unit of seconds: "Start Time (s)" is `start_time`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:MAX_NAME_LENGTH]))
    return UNIT_SUFFIX.sub("", "_".join(words).casefold())


@dataclass(frozen=True)
class Columns:
    """The columns that a reader uses. An alias stands for its column only if the header lacks the column's name."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    ignored: Sequence[str] = ()
    """Columns that another reader of the same table uses. They are never near misses."""

    @property
    def names(self) -> tuple[str, ...]:
        """The required columns, then the optional ones."""
        return *self.required, *self.optional

    def find_missing(self, header: Sequence[str]) -> list[str]:
        """Return the required columns that `header` names neither directly nor by an alias."""
        names = {normalize_name(cell) for cell in header}
        return [column for column in self.required if names.isdisjoint(self._get_spellings(column))]

    def resolve_header(self, header: Sequence[str]) -> list[str | None]:
        """Return the column of each header cell, or None for a cell that names none.

        Raises `InvalidInput` for a duplicate column, an alias of two columns, and a near miss of an absent column.
        """
        names = [normalize_name(cell) for cell in header]
        resolved: list[str | None] = []
        for cell, name in zip(header, names, strict=True):
            matches = [name] if name in self.names else self._find_aliased(name, names)
            if len(matches) > 1:
                raise InvalidInput(f"the column {cell!r} is ambiguous; rename it to {' or '.join(map(repr, matches))}")
            column = matches[0] if matches else None
            if column and column in resolved:
                duplicate = header[resolved.index(column)]
                raise InvalidInput(f"the columns {duplicate!r} and {cell!r} both give {column}; remove or rename one")
            resolved.append(column)
        absent = [column for column in self.names if column not in resolved]
        for cell, name, column in zip(header, names, resolved, strict=True):
            if column or name in self.ignored:
                continue
            if similar := [candidate for candidate in absent if self._is_near_miss(name, candidate)]:
                raise InvalidInput(
                    f"unknown column {cell!r}; rename it to {' or '.join(map(repr, similar))} if it holds that "
                    "(times are in seconds), or else remove it"
                )
        return resolved

    def _get_spellings(self, column: str) -> tuple[str, ...]:
        return column, *self.aliases.get(column, ())

    def _find_aliased(self, name: str, names: Sequence[str]) -> list[str]:
        return [column for column in self.names if column not in names and name in self._get_spellings(column)]

    def _is_near_miss(self, name: str, column: str) -> bool:
        """A near miss is a typo, or has a suffix that may be a unit, as `start_ms` and `end_frame` do."""
        spellings = self._get_spellings(column)
        if name.partition("_")[0] in spellings:
            return True
        return bool(difflib.get_close_matches(name, spellings, 1, MIN_TYPO_SIMILARITY))
