"""The image encoder's throughput and latency by batch size: TensorRT, eager torch and torch.compile.

Each contender is timed as the server uses it: from uint8 patches in host memory to three outputs in host memory.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass

import numpy as np
import torch

from statecast_engines.backends.tensorrt.build import MAX_BATCH_SIZE
from statecast_engines.backends.tensorrt.driver import find_gpu
from statecast_engines.backends.torch_eager import TorchEngine
from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array, Engine, EngineError
from statecast_engines.loading.engine_selection import open_encoder
from statecast_engines.loading.export_config import DEFAULT_ENCODER
from statecast_engines.loading.validation import generate_test_images

CONTENDERS = ("eager", "compiled", "tensorrt")
# torch.compile compiles on the first call and records its CUDA graph on a later one.
WARM_UP_RUN_COUNT = 4
# TensorRT's goal, as a multiple of eager torch's throughput, and the batch sizes at which it applies.
GOAL_SPEEDUP = 2
GOAL_BATCH_SIZES = (1, 32)


@dataclass(frozen=True)
class Measurement:
    """One contender at one batch size. The field names are the keys of the `--json` output."""

    contender: str
    engine: str
    batch: int
    frames_per_second: float
    median_ms: float
    p99_ms: float


def open_contender(contender: str, encoder_name: str) -> Encoder:
    """Return the encoder on one of `CONTENDERS`."""
    encoder = open_encoder(encoder_name, "tensorrt" if contender == "tensorrt" else "torch")
    if contender == "compiled":
        assert isinstance(encoder.engine, TorchEngine)
        # A static CUDA graph for each batch size, as TensorRT has. Past this limit torch would silently run eagerly.
        torch._dynamo.config.recompile_limit = MAX_BATCH_SIZE
        encoder.engine.tower.compile(mode="reduce-overhead", dynamic=False)
    return encoder


def measure_latencies(
    engine: Engine, inputs: Sequence[Array], duration_seconds: float, *, use_all_cores: bool
) -> list[float]:
    """Run the batch repeatedly, at least once, for `duration_seconds`. Return each run's latency in seconds."""
    timestamps = [time.perf_counter()]
    while len(timestamps) == 1 or timestamps[-1] - timestamps[0] < duration_seconds:
        engine.run_batch(inputs, use_all_cores=use_all_cores)
        timestamps.append(time.perf_counter())
    return list(np.diff(timestamps))


def measure_throughput(engine: Engine, inputs: Sequence[Array], duration_seconds: float) -> float:
    """Return batches per second with `engine.worker_count` threads."""

    def count_batches() -> int:
        return len(measure_latencies(engine, inputs, duration_seconds, use_all_cores=False))

    with ThreadPoolExecutor(engine.worker_count) as executor:
        start_time = time.perf_counter()
        futures = [executor.submit(count_batches) for _ in range(engine.worker_count - 1)]
        # This thread is one of the workers, because torch keeps its CUDA graphs per thread.
        batch_count = count_batches()
        batch_count += sum(future.result() for future in futures)
        return batch_count / (time.perf_counter() - start_time)


def measure_contender(
    contender: str, encoder_name: str, batch_sizes: Sequence[int], duration_seconds: float
) -> Iterator[Measurement]:
    """Yield a measurement for each batch size."""
    encoder = open_contender(contender, encoder_name)
    # The black and the white image are skipped, because they draw less power, and so run at higher clock rates.
    _, _, *images = generate_test_images(encoder.layouts)
    with closing(encoder.engine) as engine:
        for batch_size in batch_sizes:
            inputs = encoder.layouts.pack([images[index % len(images)] for index in range(batch_size)])
            for _ in range(WARM_UP_RUN_COUNT):
                engine.run_batch(inputs)
            latencies = measure_latencies(engine, inputs, duration_seconds, use_all_cores=True)
            median_ms, p99_ms = map(float, np.percentile(latencies, [50, 99]) * 1000)
            frames_per_second = batch_size * measure_throughput(engine, inputs, duration_seconds)
            yield Measurement(contender, engine.description, batch_size, frames_per_second, median_ms, p99_ms)


def format_speedup(measurement: Measurement, eager_frames_per_second: float | None) -> str:
    """Return the throughput as a multiple of eager torch's, with TensorRT's goal where it applies."""
    if eager_frames_per_second is None:
        return ""
    speedup = measurement.frames_per_second / eager_frames_per_second
    if measurement.contender == "tensorrt" and measurement.batch in GOAL_BATCH_SIZES:
        return f"{speedup:.2f} (goal of {GOAL_SPEEDUP} {'met' if speedup >= GOAL_SPEEDUP else 'missed'})"
    return f"{speedup:.2f}"


def print_report(measurements: Sequence[Measurement]) -> None:
    """Print each contender's engine, then a Markdown table in order of batch size."""
    eager_rates = {row.batch: row.frames_per_second for row in measurements if row.contender == "eager"}
    descriptions = {row.contender: row.engine for row in measurements}
    for contender, description in descriptions.items():
        print(f"{contender}: {description}")
    print("\n| contender | batch | frames a second | median ms | p99 ms | times eager |\n" + "| --- " * 6 + "|")
    for row in sorted(measurements, key=lambda row: row.batch):
        print(
            f"| {row.contender} | {row.batch} | {row.frames_per_second:.1f} "
            f"| {row.median_ms:.2f} | {row.p99_ms:.2f} | {format_speedup(row, eager_rates.get(row.batch))} |"
        )


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    sizes = range(1, MAX_BATCH_SIZE + 1)
    parser.add_argument("--batches", nargs="+", type=int, choices=sizes, metavar="N", default=[1, 2, 4, 8, 16, 32])
    parser.add_argument("--seconds", type=float, default=3, help="for each latency and each rate")
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


def main() -> None:
    """Measure each contender, and print the results."""
    options = parse_arguments()
    measurements: list[Measurement] = []
    try:
        if "tensorrt" in options.contenders:
            print(f"Measuring on {find_gpu().name} with torch {torch.__version__}", file=sys.stderr)
            if set(options.contenders) != {"tensorrt"} and not torch.cuda.is_available():
                raise EngineError("this build of torch cannot use the GPU, so the comparison would be unfair")
        for contender in options.contenders:
            measurements += measure_contender(contender, options.encoder, options.batches, options.seconds)
    except EngineError as error:
        sys.exit(f"error: {error}")
    finally:  # If one contender fails, the earlier measurements are still printed.
        if measurements and options.json:
            print(json.dumps([asdict(measurement) for measurement in measurements]))
        elif measurements:
            print_report(measurements)


if __name__ == "__main__":
    main()
