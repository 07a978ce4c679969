"""Measures the cost of one analysed frame on one core, by stage and by number of watches."""

import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from harness import SAMPLE_RATE_HZ

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.runtime.models import Models
from statecast_streaming.settings import Settings

REPETITION_COUNT = 4
WATCH_COUNTS_BY_LABEL = {"1 watch": 1, "8 watches": 8, "no watch (naming)": 0}


def main(clip: Annotated[Path, typer.Argument()] = SAMPLE_VIDEO_PATH) -> None:
    """Print the mean time per frame of the encoder and of the core."""
    durations_by_stage: dict[str, list[float]] = defaultdict(list)
    with Models.load(Settings()) as models:
        vocabulary = [str(change) for change in models.state_model.vocabulary]
        specs = models.build_specs_from_arguments(vocabulary[:16:2])
        samples = list(read_samples(clip, models.encoder.layouts, SAMPLE_RATE_HZ))
        for label, watch_count in WATCH_COUNTS_BY_LABEL.items():
            stream = models.create_stream(label)
            for spec in specs[:watch_count]:
                stream.add_watch(spec)
            # The encoder runs between steps, as it does live, and so evicts the core's data from the CPU caches.
            for index, sample in enumerate(samples * REPETITION_COUNT):
                start_time = time.perf_counter()
                (features,) = models.encoder.encode_images([sample.image])
                encoded_time = time.perf_counter()
                stream.process_encoder_features(index / SAMPLE_RATE_HZ, features)
                durations_by_stage["encoder"].append(encoded_time - start_time)
                durations_by_stage[label].append(time.perf_counter() - encoded_time)
    print(json.dumps({stage: f"{1000 * np.mean(seconds):.2f} ms" for stage, seconds in durations_by_stage.items()}))


if __name__ == "__main__":
    typer.run(main)
