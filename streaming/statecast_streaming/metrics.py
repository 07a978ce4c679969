"""Prometheus metrics. Label values come from short fixed lists and never from a caller, so cardinality is bounded."""

from prometheus_client import Counter, Gauge, Histogram

LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2, 0.3, 0.5, 1, 2)

STREAMS = Gauge("statecast_streams", "Streams, with or without a publisher")
PUBLISHERS = Gauge("statecast_publishers", "WHIP sessions")
SUBSCRIBERS = Gauge("statecast_subscribers", "Subscriptions over gRPC and Server-Sent Events")
TASKS = Gauge("statecast_tasks", "Tasks on the event loop")
CAPACITY = Gauge("statecast_capacity", "Streams that can each be analysed at half of the sample rate")
LOAD = Gauge("statecast_load", "Streams that send video; one below half of the sample rate counts in proportion")
ANALYSED_RATE = Gauge("statecast_analysed_rate", "Frames analysed each second, over the live streams", ["statistic"])
DROPPED_FRAMES = Counter(
    "statecast_dropped_frames", "Sampled frames that a newer one replaced before they were analysed"
)
FRAME_SECONDS = Histogram(
    "statecast_frame_seconds",
    "From a frame being decoded to its events being made; the count is the number of frames analysed",
    buckets=LATENCY_BUCKETS_SECONDS,
)
STAGE_SECONDS = Histogram(
    "statecast_stage_seconds", "A frame's time in each stage", ["stage"], buckets=LATENCY_BUCKETS_SECONDS
)
BATCH_SIZE = Histogram("statecast_batch_size", "Frames encoded at once", buckets=(1, 2, 4, 8, 16, 32))
ENGINE_FAILURES = Counter("statecast_engine_failures", "Batches that failed")
VERIFICATION_REQUESTS = Counter(
    "statecast_verification_requests", "Requests to the verifier, from a watch or a Verify call", ["source"]
)
VERIFICATION_ERRORS = Counter(
    "statecast_verification_errors", "Requests to the verifier that failed, timed out or were refused", ["source"]
)
VERIFICATION_SECONDS = Histogram(
    "statecast_verification_seconds",
    "From a request being queued to its verdicts",
    buckets=(0.1, 0.25, 0.5, 1, 1.5, 2, 2.5, 5, 10, 20, 60),
)
VERIFICATION_QUEUE_DEPTH = Gauge("statecast_verification_queue_depth", "Requests that wait for the verifier")
STORAGE_FAILURES = Counter("statecast_storage_failures", "Saves that failed, and recordings that stopped", ["of"])
STORAGE_DEGRADED = Gauge("statecast_storage_degraded", "1 while state is unsaved or a recording is stopped", ["of"])
CALL_ERRORS = Counter("statecast_refusals", "Calls that ended in an error", ["code"])
