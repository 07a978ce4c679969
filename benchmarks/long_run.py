"""Measures the cost of a step of the core in each hour of one long stream, with a procedure and reported actions."""

import itertools
import json
import time

import psutil
import typer
from harness import SAMPLE_RATE_HZ

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.core.anticipation.actions import Action
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.runtime.commands import prepare_command
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.pipelining import encode_samples
from statecast_streaming.settings import Settings

STEPS_PER_HOUR = 3600 * SAMPLE_RATE_HZ
STEPS_PER_REPORT = 20
PROCEDURE = b"{repeat: true, steps: [open drawer, close drawer]}"


def main(hours: int = 10) -> None:
    """Print the CPU time per step, the memory and the number of events, for each hour of media time."""
    with Models.load(Settings()) as models:
        samples = read_samples(SAMPLE_VIDEO_PATH, models.encoder.layouts, SAMPLE_RATE_HZ)
        clip_features = [features for _, features in encode_samples(models.encoder, samples)]
        frames = enumerate(itertools.cycle(clip_features + clip_features[::-1]))
        stream = models.create_stream("long")
        prepare_command(models, Command(set_procedure=PROCEDURE)).apply(stream)
        for hour in range(1, hours + 1):
            start_time = time.process_time()
            event_count = 0
            for step, features in itertools.islice(frames, STEPS_PER_HOUR):
                *events, _observation = stream.process_encoder_features(step / SAMPLE_RATE_HZ, features)
                if step % STEPS_PER_REPORT == 0:
                    # Every noun is new, so a table that is keyed by words and is not bounded would grow.
                    events += stream.report_action(Action.parse("take", f"part {step}"))
                event_count += len(events)
                stream.get_state()
            metrics = {
                "hour": hour,
                "ms_per_step": round(1000 * (time.process_time() - start_time) / STEPS_PER_HOUR, 3),
                "MiB": psutil.Process().memory_info().rss >> 20,
                "events": event_count,
            }
            print(json.dumps(metrics), flush=True)


if __name__ == "__main__":
    typer.run(main)
