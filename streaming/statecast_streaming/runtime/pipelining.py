"""Overlaps reading with encoding, for sources that can be read faster than real time."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from statecast_engines.encoder import Encoder
from statecast_engines.pictures import Features
from statecast_streaming.errors import StatecastError
from statecast_streaming.ingest.sampling import Sample

PREFETCH_ITEM_COUNT = 16
PENDING_BATCHES_PER_WORKER = 2

type EncodedSample = tuple[Sample, Features]


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items and raise the errors of `items`, which is advanced on another thread. No item may be None."""
    with ThreadPoolExecutor(1) as executor:
        pending_items = deque(executor.submit(next, items, None) for _ in range(PREFETCH_ITEM_COUNT))
        while (item := pending_items.popleft().result()) is not None:
            pending_items.append(executor.submit(next, items, None))
            yield item


def encode_samples(encoder: Encoder, samples: Iterable[Sample]) -> Iterator[EncodedSample]:
    """Yield each sample with its features, in order, using all of the engine's workers.

    If reading `samples` raises a `StatecastError`, the samples read before it are yielded first.
    """

    def encode_batch(batch: list[Sample]) -> list[EncodedSample]:
        return list(zip(batch, encoder.encode_images([sample.image for sample in batch]), strict=True))

    engine = encoder.engine
    pending_batches: deque[Future[list[EncodedSample]]] = deque()
    batch: list[Sample] = []
    read_error = None
    with ThreadPoolExecutor(engine.worker_count) as executor:
        try:
            for sample in samples:
                batch.append(sample)
                if len(batch) == engine.max_batch_size:
                    pending_batches.append(executor.submit(encode_batch, batch))
                    batch = []
                if len(pending_batches) > PENDING_BATCHES_PER_WORKER * engine.worker_count:
                    yield from pending_batches.popleft().result()
        except StatecastError as error:
            read_error = error
        if batch:
            pending_batches.append(executor.submit(encode_batch, batch))
        for future in pending_batches:
            yield from future.result()
    if read_error:
        raise read_error
