"""Times the pytest fixture: its start, a short script, an hour-long script and an hour-long events file.

python benchmarks/playback.py
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from harness import compute_percentiles_ms, get_cpu_seconds, print_measurement

from statecast_client import TimedOut
from statecast_pytest.playback import PhaseName, Playback, start_playback
from statecast_pytest.process import start_playback_process

HOUR_SECONDS = 3600
OPENING: dict[float, PhaseName] = {0: "initial", 2: "transitioning", 4: "end"}
# The drawer opens once a minute.
HOUR_OF_OPENINGS = {start + delay: phase for start in range(0, HOUR_SECONDS, 60) for delay, phase in OPENING.items()}


def run_short_script(playback: Playback) -> None:
    """Wait for one completion, and verify it."""
    playback.script_change("open drawer", OPENING)
    playback.client.add_watch("kitchen", "open drawer")
    playback.client.wait_for("kitchen")
    playback.client.verify("kitchen", "open drawer")


def run_to_timeout(timeout_seconds: float, playback: Playback) -> None:
    """Wait for a change that never comes."""
    playback.client.add_watch("kitchen", "open drawer")
    with suppress(TimedOut):
        playback.client.wait_for("kitchen", timeout=timeout_seconds)


def run_long_script(playback: Playback) -> None:
    """Play 60 completions in an hour."""
    playback.script_change("open drawer", HOUR_OF_OPENINGS)
    playback.client.add_watch("kitchen", "open drawer")
    playback.advance_time(HOUR_SECONDS)


def run_long_file(playback: Playback) -> None:
    """Play the same hour from an events file."""
    events = [
        {"offset": f"{offset}s", "stateChanged": {"change": "open drawer", "phase": f"PHASE_{phase.upper()}"}}
        for offset, phase in HOUR_OF_OPENINGS.items()
    ]
    with TemporaryDirectory() as directory:
        path = Path(directory, "events.jsonl")
        path.write_text("\n".join(map(json.dumps, events)))
        playback.play_file(path)
    playback.client.add_watch("kitchen", "open drawer")
    playback.advance_time(HOUR_SECONDS)


def main() -> None:
    """Print the start-up time, and the duration of each kind of test, including its session's start and stop."""
    tests: list[tuple[str, Callable[[Playback], object], int]] = [
        ("one call", lambda playback: playback.client.list_streams(), 30),
        ("4 s script", run_short_script, 30),
        ("60 s timeout", partial(run_to_timeout, 60), 30),
        ("1 h timeout", partial(run_to_timeout, HOUR_SECONDS), 3),
        ("1 h script", run_long_script, 3),
        ("1 h events file", run_long_file, 3),
    ]
    start_time = time.perf_counter()
    with start_playback_process() as process:
        with start_playback(process):
            startup_seconds = time.perf_counter() - start_time
        (program,) = psutil.Process().children()
        print_measurement("start", seconds=round(startup_seconds, 2), cpu_seconds=round(get_cpu_seconds(program), 2))
        for label, run_test, repeat_count in tests:
            durations_seconds = []
            start_cpu_seconds = get_cpu_seconds(program)
            for _ in range(repeat_count):
                start_time = time.perf_counter()
                with start_playback(process) as playback:
                    run_test(playback)
                durations_seconds.append(time.perf_counter() - start_time)
            cpu_ms = round(1000 * (get_cpu_seconds(program) - start_cpu_seconds) / repeat_count)
            print_measurement(label, **compute_percentiles_ms(durations_seconds), server_cpu_ms=cpu_ms)
        print_measurement("memory", rss_mb=round(program.memory_info().rss / 1e6))


if __name__ == "__main__":
    main()
