"""The clocks that play streams: in wall time for `serve --play`, and in virtual time for the pytest fixture."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, Protocol

from statecast_streaming.runtime.clock import Clock, SystemClock

# A wait leaves virtual time unchanged for this much wall time, so that calls that were sent together start together.
WAIT_DELAY_SECONDS = 0.01


def round_time(seconds: float) -> float:
    """Round to the microsecond, so that times that were summed in different orders compare equal."""
    return round(seconds, 6)


class Player(Protocol):
    """A stream, as its clock sees it. `end_time` is where the current run of the clock ends at the latest."""

    @property
    def has_pushed_frames(self) -> bool:
        """Whether its video comes from `PushFrame`."""

    def find_next_time(self, end_time: float) -> float:
        """Return the clock time of its next frame or event, which may lie after `end_time`."""

    def play_next_instant(self, end_time: float) -> None:
        """Play what is due at `find_next_time(end_time)`."""


class PlaybackClock(Clock, Protocol):
    """Plays each of its players' frames and events when their time comes."""

    def add_player(self, player: Player) -> None:
        """Start playing `player`."""

    def remove_player(self, player: Player) -> None:
        """Stop playing `player`."""

    def follow_push(self, time: float) -> None:
        """Handle a pushed frame whose clock time is `time`."""


class RealTimeClock(SystemClock):
    """The `PlaybackClock` of wall time. It has a task for each player."""

    def __init__(self) -> None:
        self._tasks: dict[Player, asyncio.Task[None]] = {}

    def add_player(self, player: Player) -> None:
        """Start the player's task."""
        self._tasks[player] = asyncio.create_task(self._run_player(player))

    def remove_player(self, player: Player) -> None:
        """Cancel the player's task."""
        self._tasks.pop(player).cancel()

    def follow_push(self, time: float) -> None:
        """Do nothing, since a frame cannot change wall time."""

    async def _run_player(self, player: Player) -> None:
        while True:
            now = self.get_time()
            await asyncio.sleep(player.find_next_time(now) - now)
            player.play_next_instant(now)


class VirtualClock:
    """The `PlaybackClock` that starts at 0, and moves only by `advance_time`, a wait or a pushed frame."""

    def __init__(self) -> None:
        self._time = 0.0
        self._players: list[Player] = []
        self._deadlines: list[float] = []

    def get_time(self) -> float:
        """Return the virtual time in seconds."""
        return self._time

    def add_player(self, player: Player) -> None:
        """Play `player` from the next movement of time on."""
        self._players.append(player)

    def remove_player(self, player: Player) -> None:
        """Stop playing `player`."""
        self._players.remove(player)

    def follow_push(self, time: float) -> None:
        """Advance to `time`. A stream with pushed frames is not played, since its client may yet send those frames."""
        players = [player for player in self._players if not player.has_pushed_frames]
        while self._play_next_instant(players, time):
            pass

    async def wait_for_future(self, future: asyncio.Future[Any], timeout_seconds: float) -> None:
        """Advance until `future` is done, by at most `timeout_seconds`."""
        await self.advance_time(timeout_seconds, future.done, 0 if future.done() else WAIT_DELAY_SECONDS)

    async def advance_time(
        self, seconds: float, is_done: Callable[[], bool] = lambda: False, delay_seconds: float = 0
    ) -> None:
        """Play the next `seconds`, or until `is_done()`, after `delay_seconds` of wall time.

        Concurrent calls share the clock, and none moves it past another's deadline before that one has returned.
        """
        deadline = round_time(self._time + seconds)
        self._deadlines.append(deadline)
        try:
            await asyncio.sleep(delay_seconds)
            while not is_done():
                end_time = min(self._deadlines)
                if not self._play_next_instant(self._players, end_time) and end_time == deadline:
                    return
                if not is_done():
                    await asyncio.sleep(0)
        finally:
            self._deadlines.remove(deadline)

    def _play_next_instant(self, players: Collection[Player], end_time: float) -> bool:
        """Play the next instant up to `end_time`. If there is none, move to `end_time` and return False."""
        next_times = {player: player.find_next_time(end_time) for player in players}
        time = min([end_time, *next_times.values()])
        self._time = max(self._time, time)
        due_players = [player for player, next_time in next_times.items() if next_time == time]
        for player in due_players:
            player.play_next_instant(end_time)
        return bool(due_players)
