"""Shares the encoder among all streams, round robin. Each stream has at most one queued frame: its newest."""

import logging
import threading
import time
from collections.abc import Hashable
from typing import Protocol

import numpy as np

from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array, EngineError
from statecast_engines.pictures import Features
from statecast_streaming import metrics
from statecast_streaming.runtime.capacity import ThroughputMeter

# The engine is unhealthy after this many consecutive failed batches.
UNHEALTHY_FAILURE_COUNT = 3
# After worker threads have had to run concurrently, this many batches pass before a batch may use all cores again.
CONTENTION_BATCH_COUNT = 8

log = logging.getLogger(__name__)


class FrameJob(Protocol):
    """One frame to encode, and the receiver of the result."""

    @property
    def image(self) -> Array:
        """The encoder's input."""

    @property
    def arrival_time(self) -> float:
        """The value of `time.monotonic()` when the frame was submitted."""

    def process_features(self, features: Features) -> None:
        """Receive the encoder's output, on a worker thread. An exception fails only this job."""

    def drop_frame(self, error: Exception | None) -> None:
        """Called with None if a newer frame replaced this one, and with an error if the frame's analysis failed."""


class Scheduler:
    """Encodes frames in batches, on one thread for each of the engine's workers. Methods are thread-safe."""

    def __init__(self, encoder: Encoder) -> None:
        self.consecutive_failure_count = 0
        """Batches that the encoder has failed since its last success."""
        self.worker_count = encoder.engine.worker_count
        self.throughput = ThroughputMeter()
        """Measures each successful batch, with its streams' processing of the features."""
        self._encoder = encoder
        self._queued_jobs: dict[Hashable, FrameJob] = {}
        self._running_keys: set[Hashable] = set()
        self._condition = threading.Condition()
        self._is_closed = False
        self._contention_countdown = 0
        self._worker_threads = [
            threading.Thread(target=self._run_worker, name="encoder-worker") for _ in range(self.worker_count)
        ]
        for thread in self._worker_threads:
            thread.start()

    @property
    def is_healthy(self) -> bool:
        """Whether the encoder works. An exception in a stream does not count."""
        return self.consecutive_failure_count < UNHEALTHY_FAILURE_COUNT

    def calibrate_throughput(self) -> None:
        """Give `throughput` a first measurement, by encoding one full batch on the calling thread."""
        width, height = self._encoder.layouts.select_image_size(aspect_ratio=1)
        images = [np.zeros((height, width, 3), np.uint8)] * self._encoder.engine.max_batch_size
        start_time = time.monotonic()
        self._encoder.encode_images(images)
        self.throughput.record_batch(len(images), time.monotonic() - start_time, self.worker_count)

    def submit_job(self, stream_key: Hashable, job: FrameJob) -> None:
        """Queue `job`. If `stream_key` already has a queued job, that one is dropped and `job` takes its position."""
        with self._condition:
            replaced_job = self._queued_jobs.get(stream_key)
            self._queued_jobs[stream_key] = job
            self._condition.notify()
        if replaced_job:
            metrics.DROPPED_FRAMES.inc()
            replaced_job.drop_frame(None)

    def close(self) -> None:
        """Wait for the running batches, and stop the worker threads. Queued jobs are abandoned."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for thread in self._worker_threads:
            thread.join()

    def _select_ready_keys(self) -> list[Hashable]:
        # A stream has one running frame at most, so that its frames finish in order.
        ready_keys = [key for key in self._queued_jobs if key not in self._running_keys]
        return ready_keys[: self._encoder.engine.max_batch_size]

    def _run_worker(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_closed or self._select_ready_keys())
                if self._is_closed:
                    return
                batch = {key: self._queued_jobs.pop(key) for key in self._select_ready_keys()}
                if self._running_keys or self._queued_jobs:
                    self._contention_countdown = CONTENTION_BATCH_COUNT
                elif self._contention_countdown:
                    self._contention_countdown -= 1
                self._running_keys.update(batch)
                use_all_cores = self._contention_countdown == 0
            self._run_batch(list(batch.values()), use_all_cores=use_all_cores)
            with self._condition:
                self._running_keys.difference_update(batch)
                if self._queued_jobs:
                    self._condition.notify()

    def _run_batch(self, jobs: list[FrameJob], *, use_all_cores: bool) -> None:
        start_time = time.monotonic()
        metrics.BATCH_SIZE.observe(len(jobs))
        try:
            outputs = self._encoder.encode_images([job.image for job in jobs], use_all_cores=use_all_cores)
            encoded_jobs = list(zip(jobs, outputs, strict=True))
        except Exception as error:
            self.consecutive_failure_count += 1
            metrics.ENGINE_FAILURES.inc()
            if self.consecutive_failure_count <= UNHEALTHY_FAILURE_COUNT:
                log.exception("A batch of %d frames failed", len(jobs))
            for job in jobs:
                _fail_job(job, error)
            return
        encoded_time = time.monotonic()
        self.consecutive_failure_count = 0
        for job, features in encoded_jobs:
            try:
                job.process_features(features)
            except Exception as error:
                _fail_job(job, error)
            else:
                _observe_latencies(job.arrival_time, start_time, encoded_time)
        concurrent_count = 1 if use_all_cores else self.worker_count
        self.throughput.record_batch(len(jobs), time.monotonic() - start_time, concurrent_count)


def _fail_job(job: FrameJob, cause: Exception) -> None:
    job.drop_frame(EngineError(f"the frame could not be analysed: {cause}"))


def _observe_latencies(arrival_time: float, start_time: float, encoded_time: float) -> None:
    end_time = time.monotonic()
    metrics.STAGE_SECONDS.labels("queue").observe(start_time - arrival_time)
    metrics.STAGE_SECONDS.labels("encoder").observe(encoded_time - start_time)
    metrics.STAGE_SECONDS.labels("core").observe(end_time - encoded_time)
    metrics.FRAME_SECONDS.observe(end_time - arrival_time)
