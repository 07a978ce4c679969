"""Copies batches to the GPU and back, so that one batch's copies overlap another's computation."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from statecast_engines.backends.tensorrt.library import load_pycuda
from statecast_engines.backends.tensorrt.network import STREAM_NON_BLOCKING, LoadedNetwork
from statecast_engines.engine import Array, EngineError, Float32Array

SLOT_COUNT = 2


class _BatchSlot:
    """The resources of one batch in flight: pinned host buffers, staging buffers on the GPU, and a copy stream."""

    def __init__(self, cuda: Any, network: LoadedNetwork) -> None:
        tensors = network.inputs + network.outputs
        row_count = network.max_batch_size
        self.host_buffers = {
            tensor: cuda.pagelocked_empty((row_count, *tensor.row_shape), tensor.dtype) for tensor in tensors
        }
        self.staging_buffers = {tensor: cuda.mem_alloc(tensor.count_bytes(row_count)) for tensor in tensors}
        self.stream = cuda.Stream(STREAM_NON_BLOCKING)
        self.upload_event = cuda.Event(cuda.event_flags.DISABLE_TIMING)
        self.compute_event = cuda.Event(cuda.event_flags.DISABLE_TIMING)
        self.download_event = cuda.Event(cuda.event_flags.DISABLE_TIMING)


class CudaDevice:
    """A CUDA context, a loaded engine, and `SLOT_COUNT` slots for batches in flight.

    `write_inputs` and `read_outputs` access only host memory, so the thread that has acquired the slot calls them.
    All other methods must run in the `CudaContextExecutor`.
    """

    def __init__(self, engine_directory: Path) -> None:
        self._cuda = load_pycuda()
        self._engine_directory = engine_directory
        self._context: Any = None
        self._slots: list[_BatchSlot] = []

    def load_engine(self) -> tuple[Counter[str], bool]:
        """Make the context current, load the engine and allocate the slots.

        Return the engine's tensor count for each precision, and whether every batch size has a CUDA graph.
        """
        self._cuda.init()
        # The primary context is the one that TensorRT and torch use too.
        self._context = self._cuda.Device(0).retain_primary_context()
        self._context.push()
        self._network = LoadedNetwork(self._cuda)
        self._network.load_engine(self._engine_directory)
        self.max_batch_size = self._network.max_batch_size
        self._slots = [_BatchSlot(self._cuda, self._network) for _ in range(SLOT_COUNT)]
        return self._network.precision_counts, self._network.has_all_cuda_graphs

    def write_inputs(self, slot_index: int, inputs: Sequence[Array]) -> int:
        """Validate `inputs`, copy them to the slot's host buffers, and return their row count."""
        row_count = len(inputs[0])
        tensors = self._network.inputs
        actual = [(array.shape, array.dtype.name) for array in inputs]
        expected = [((row_count, *tensor.row_shape), tensor.dtype.name) for tensor in tensors]
        if actual != expected or not 1 <= row_count <= self.max_batch_size:
            raise EngineError(f"the engine takes 1 to {self.max_batch_size} rows like {expected}; got {actual}")
        for tensor, array in zip(tensors, inputs, strict=True):
            self._slots[slot_index].host_buffers[tensor][:row_count] = array
        return row_count

    def launch_batch(self, slot_index: int, row_count: int) -> None:
        """Enqueue the slot's upload, inference and download, without waiting for them."""
        cuda = self._cuda
        network = self._network
        slot = self._slots[slot_index]

        for tensor in network.inputs:
            cuda.memcpy_htod_async(slot.staging_buffers[tensor], slot.host_buffers[tensor][:row_count], slot.stream)
        slot.upload_event.record(slot.stream)

        network.stream.wait_for_event(slot.upload_event)
        # Graphs read and write fixed addresses. Copying within the GPU lets all slots share one set of graphs.
        for tensor in network.inputs:
            byte_count = tensor.count_bytes(row_count)
            cuda.memcpy_dtod_async(network.buffers[tensor], slot.staging_buffers[tensor], byte_count, network.stream)
        network.launch_inference(row_count)
        for tensor in network.outputs:
            byte_count = tensor.count_bytes(row_count)
            cuda.memcpy_dtod_async(slot.staging_buffers[tensor], network.buffers[tensor], byte_count, network.stream)
        slot.compute_event.record(network.stream)

        slot.stream.wait_for_event(slot.compute_event)
        for tensor in network.outputs:
            cuda.memcpy_dtoh_async(slot.host_buffers[tensor][:row_count], slot.staging_buffers[tensor], slot.stream)
        slot.download_event.record(slot.stream)

    def is_batch_finished(self, slot_index: int, *, block: bool) -> bool:
        """Return whether the slot's outputs are in host memory. With `block`, wait until they are."""
        if block:
            self._slots[slot_index].download_event.synchronize()
        return bool(self._slots[slot_index].download_event.query())

    def read_outputs(self, slot_index: int, row_count: int) -> list[Float32Array]:
        """Return a copy of the outputs of the slot's finished batch."""
        return [self._slots[slot_index].host_buffers[tensor][:row_count].copy() for tensor in self._network.outputs]

    def close(self) -> None:
        """Free every CUDA object and release the context, also after a device fault or a failed load."""
        if self._context is None:
            return
        with suppress(self._cuda.Error):  # After a device fault every call fails, and the cleanup must continue.
            self._context.synchronize()
        # pycuda and TensorRT free an object with its last reference, and need the context current to do it.
        self._slots.clear()
        if hasattr(self, "_network"):
            self._network.close()
            del self._network
        with suppress(self._cuda.Error):
            self._context.pop()
        self._context.detach()
        self._context = None
