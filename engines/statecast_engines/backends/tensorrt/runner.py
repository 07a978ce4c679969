"""The TensorRT `Engine`. Worker threads write and read pinned memory, and one other thread makes every CUDA call."""

import atexit
import queue
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from statecast_engines.backends.tensorrt.cuda_executor import CudaContextExecutor
from statecast_engines.backends.tensorrt.device import SLOT_COUNT, CudaDevice
from statecast_engines.backends.tensorrt.driver import find_gpu
from statecast_engines.backends.tensorrt.library import BuildTarget
from statecast_engines.engine import Array, EngineError, Float32Array

# TensorRT-RTX compiles its kernels on loading.
LOAD_TIMEOUT_SECONDS = 1800.0
BATCH_TIMEOUT_SECONDS = 30.0
POLL_INTERVAL_SECONDS = 0.0005


class TensorRtEngine:
    """Runs the engine in `engine_directory` on the first visible GPU. If left open, it is closed at exit."""

    worker_count = SLOT_COUNT

    def __init__(self, engine_directory: Path, target: BuildTarget) -> None:
        self.description = f"{target.library} {target.version} fp16 on {find_gpu().name}"
        self._device = CudaDevice(engine_directory)
        self._is_closed = False
        self._free_slots: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot_index in range(SLOT_COUNT):
            self._free_slots.put(slot_index)
        self._executor = CudaContextExecutor()
        atexit.register(self.close)
        try:
            self.precision_counts, self.has_all_cuda_graphs = self._executor.run_job(
                self._device.load_engine, LOAD_TIMEOUT_SECONDS
            )
        except BaseException:
            self.close()
            raise
        self.max_batch_size = self._device.max_batch_size
        if not self.has_all_cuda_graphs:
            self.description += ", without CUDA graphs"

    def run_batch(self, inputs: Sequence[Array], *, use_all_cores: bool = False) -> list[Float32Array]:
        """Run 1 to `max_batch_size` rows. Invalid inputs, a device fault or a timeout raise `EngineError`."""
        try:
            slot_index = self._free_slots.get(timeout=BATCH_TIMEOUT_SECONDS)
        except queue.Empty:
            raise EngineError(f"the GPU had no free slot for a batch within {BATCH_TIMEOUT_SECONDS:g} s") from None
        try:
            if self._is_closed:
                raise EngineError("the engine is closed")
            row_count = self._device.write_inputs(slot_index, inputs)
            self._executor.run_job(partial(self._device.launch_batch, slot_index, row_count), BATCH_TIMEOUT_SECONDS)
            self._wait_for_batch(slot_index, block=use_all_cores)
            return self._device.read_outputs(slot_index, row_count)
        finally:
            self._free_slots.put(slot_index)

    def close(self) -> None:
        """Wait for the batches in flight, then release the device. Later batches raise `EngineError`."""
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        acquired_slots = []
        # A worker thread that has acquired a slot may be reading memory that is about to be freed.
        with suppress(queue.Empty):
            for _ in range(SLOT_COUNT):
                acquired_slots.append(self._free_slots.get(timeout=BATCH_TIMEOUT_SECONDS))
        self._executor.shut_down(self._device.close, BATCH_TIMEOUT_SECONDS)
        for slot_index in acquired_slots:
            self._free_slots.put(slot_index)

    def _wait_for_batch(self, slot_index: int, *, block: bool) -> None:
        """Blocking has the lowest latency, but stops the executor from launching another batch. Otherwise, poll."""
        deadline = time.monotonic() + BATCH_TIMEOUT_SECONDS
        is_batch_finished = partial(self._device.is_batch_finished, slot_index, block=block)
        while not self._executor.run_job(is_batch_finished, BATCH_TIMEOUT_SECONDS):
            if time.monotonic() > deadline:
                raise EngineError(f"the GPU did not finish a batch within {BATCH_TIMEOUT_SECONDS:g} s")
            time.sleep(POLL_INTERVAL_SECONDS)
