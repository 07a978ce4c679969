"""Fakes of pycuda, the CUDA driver and TensorRT's runtime, which run the toy encoder in NumPy.

They enforce CUDA's documented rules. Work runs late, in a random order that only streams and events constrain. New
memory is uninitialized, and graphs keep their addresses. Objects must be created and freed in the context's thread.
"""

import ctypes
import itertools
import json
import random
import threading
import weakref
from collections import Counter, deque
from types import ModuleType, SimpleNamespace

import numpy as np

from engines import toy_encoder

CUDA_ERROR_NO_DEVICE = 100
CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901
ERROR_NAMES = {
    CUDA_ERROR_NO_DEVICE: b"CUDA_ERROR_NO_DEVICE",
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: b"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
}


class CudaError(Exception):
    pass


class FakeGpu:
    """The state that the three fakes share."""

    def __init__(self):
        # What tests assert on.
        self.violations = []
        self.live_object_counts = Counter()
        self.operation_counts = Counter()
        self.context_thread_id = None

        # What tests change.
        self.run_network = toy_encoder.run_network
        self.inputs = toy_encoder.INPUTS
        self.outputs = toy_encoder.OUTPUTS
        self.max_batch_size = 32
        self.layer_types = ["UInt8", "Half", "Half", "Float"]
        self.can_capture = True
        self.can_deserialize = True
        self.is_running = True
        self.has_fault = False

        self.streams = {}
        self.allocations = weakref.WeakValueDictionary()
        self.graphs = {}
        self.pinned_buffers = []
        self.addresses = itertools.count(1 << 40, 1 << 32)
        self.random = random.Random(0)
        self.pycuda = _create_fake_pycuda(self)
        self.driver = _FakeDriver(self)

    def enforce_rule(self, condition, violation):
        if not condition:
            self.violations.append(violation)
            raise CudaError(violation)

    def check_context(self):
        self.enforce_rule(self.context_thread_id == threading.get_ident(), "a call from a thread without the context")
        if self.has_fault:
            raise CudaError("an illegal memory access was encountered")

    def track_lifetime(self, instance, kind, dependent_kind=None):
        """Count `instance` as live until it is freed, which must be after every object of `dependent_kind`."""

        def record_release():
            self.live_object_counts[kind] -= 1
            if self.context_thread_id != threading.get_ident():
                self.violations.append(f"{kind} freed without the context")
            if self.live_object_counts[dependent_kind]:
                self.violations.append(f"{kind} freed before every {dependent_kind}")

        self.check_context()
        self.live_object_counts[kind] += 1
        self.operation_counts[kind] += 1
        weakref.finalize(instance, record_release).atexit = False

    def enqueue_work(self, stream_handle, work, is_ready=lambda: True):
        self.check_context()
        stream = self.streams[stream_handle]
        destination = stream.queue if stream.captured_work is None else stream.captured_work
        destination.append(SimpleNamespace(is_ready=is_ready, work=work))

    def run_next_work(self):
        """Run the first item of a random stream that is ready. Return whether there was such a stream."""
        ready_queues = [stream.queue for stream in self.streams.values() if stream.queue and stream.queue[0].is_ready()]
        if ready_queues and self.is_running:
            self.random.choice(ready_queues).popleft().work()
        return bool(ready_queues)

    def run_until(self, condition):
        self.check_context()
        while not condition():
            was_ready = self.run_next_work()
            self.enforce_rule(was_ready, "waiting for work that can never run")

    def get_device_bytes(self, address, byte_count):
        is_in_bounds = address in self.allocations and byte_count <= self.allocations[address].size
        self.enforce_rule(is_in_bounds, "an access outside an allocation")
        return self.allocations[address][:byte_count]

    def get_pinned_bytes(self, array):
        is_pinned = any(np.shares_memory(array, buffer()) for buffer in self.pinned_buffers if buffer() is not None)
        self.enforce_rule(is_pinned and array.flags.c_contiguous, "an asynchronous copy of memory that is not pinned")
        return array.reshape(-1).view(np.uint8)


def _create_fake_pycuda(gpu):
    class Context:
        def push(self):
            gpu.context_thread_id = threading.get_ident()

        def synchronize(self):
            gpu.run_until(lambda: not any(stream.queue for stream in gpu.streams.values()))

        def pop(self):
            gpu.check_context()
            gpu.context_thread_id = None

        def detach(self):
            gpu.context_thread_id = None
            gpu.live_object_counts["primary context"] -= 1

    class Device:
        def __init__(self, ordinal):
            pass

        def retain_primary_context(self):
            gpu.live_object_counts["primary context"] += 1
            return Context()

    class Stream:
        def __init__(self, flags):
            gpu.track_lifetime(self, "stream")
            self.handle = next(gpu.addresses)
            gpu.streams[self.handle] = SimpleNamespace(queue=deque(), captured_work=None)

        def synchronize(self):
            gpu.enforce_rule(gpu.streams[self.handle].captured_work is None, "a stream left capturing")
            gpu.run_until(lambda: not gpu.streams[self.handle].queue)

        def wait_for_event(self, event):
            gpu.enqueue_work(self.handle, lambda: None, event.completion.is_set)

    class Event:
        def __init__(self, flags):
            gpu.track_lifetime(self, "event")
            self.completion = threading.Event()
            self.completion.set()

        def record(self, stream):
            self.completion = threading.Event()
            gpu.enqueue_work(stream.handle, self.completion.set)
            return self

        def synchronize(self):
            gpu.run_until(self.completion.is_set)

        def query(self):
            gpu.check_context()
            for _ in range(gpu.random.randrange(12)):
                gpu.run_next_work()
            return self.completion.is_set()

    class Allocation:
        def __init__(self, byte_count):
            gpu.track_lifetime(self, "allocation")
            self.address = next(gpu.addresses)
            self.content = np.full(byte_count, 0xFF, np.uint8)
            gpu.allocations[self.address] = self.content

        def __int__(self):
            return self.address

    def pagelocked_empty(shape, dtype):
        buffer = np.full(shape, 77, dtype)
        gpu.track_lifetime(buffer, "pinned memory")
        gpu.pinned_buffers.append(weakref.ref(buffer))
        return buffer

    def enqueue_copy(destination, source, stream):
        gpu.enqueue_work(stream.handle, lambda: np.copyto(destination, source))

    def memset_d8_async(destination, value, byte_count, stream):
        enqueue_copy(gpu.get_device_bytes(int(destination), byte_count), np.uint8(value), stream)

    def memcpy_htod_async(destination, source, stream):
        gpu.operation_counts["upload"] += 1
        enqueue_copy(gpu.get_device_bytes(int(destination), source.nbytes), gpu.get_pinned_bytes(source), stream)

    def memcpy_dtoh_async(destination, source, stream):
        enqueue_copy(gpu.get_pinned_bytes(destination), gpu.get_device_bytes(int(source), destination.nbytes), stream)

    def memcpy_dtod_async(destination, source, byte_count, stream):
        destination_bytes = gpu.get_device_bytes(int(destination), byte_count)
        enqueue_copy(destination_bytes, gpu.get_device_bytes(int(source), byte_count), stream)

    return SimpleNamespace(
        init=lambda: None,
        Error=CudaError,
        Device=Device,
        Stream=Stream,
        Event=Event,
        event_flags=SimpleNamespace(DISABLE_TIMING=2),
        mem_alloc=Allocation,
        pagelocked_empty=pagelocked_empty,
        memset_d8_async=memset_d8_async,
        memcpy_htod_async=memcpy_htod_async,
        memcpy_dtoh_async=memcpy_dtoh_async,
        memcpy_dtod_async=memcpy_dtod_async,
    )


class _FakeDriver:
    """libcuda as ctypes presents it. `_obj` is the object that a `byref` points to."""

    def __init__(self, gpu):
        self.gpu = gpu
        self.init_status = 0
        self.compute_capability = (8, 9)

    def cuInit(self, flags):
        return self.init_status

    def cuGetErrorName(self, status, name):
        name._obj.value = ERROR_NAMES[status]

    def cuDeviceGet(self, device, ordinal):
        device._obj.value = ordinal

    def cuDeviceGetName(self, name, length, device):
        name.value = b"Fake GPU"

    def cuDeviceGetAttribute(self, value, attribute, device):
        major, minor = self.compute_capability
        value._obj.value = {75: major, 76: minor}[attribute]

    def cuStreamBeginCapture_v2(self, stream, mode):
        self.gpu.check_context()
        self.gpu.streams[stream.value].captured_work = []

    def cuStreamEndCapture(self, stream, graph):
        state = self.gpu.streams[stream.value]
        captured_work = state.captured_work
        state.captured_work = None
        if not self.gpu.can_capture:
            return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        self._create_graph(graph, captured_work)
        return 0

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        self._create_graph(executable, self.gpu.graphs[graph.value])

    def cuGraphLaunch(self, executable, stream):
        is_pointer = isinstance(stream, ctypes.c_void_p)
        self.gpu.enforce_rule(is_pointer, "a handle passed as an int, which ctypes truncates to 32 bits")
        self.gpu.operation_counts["graph launch"] += 1
        for item in self.gpu.graphs[executable.value]:
            self.gpu.enqueue_work(stream.value, item.work)

    def cuGraphDestroy(self, graph):
        if self.gpu.context_thread_id != threading.get_ident():
            self.gpu.violations.append("graph freed without the context")
        del self.gpu.graphs[graph.value]
        self.gpu.live_object_counts["graph"] -= 1

    cuGraphExecDestroy = cuGraphDestroy

    def _create_graph(self, handle, captured_work):
        handle._obj.value = next(self.gpu.addresses)
        self.gpu.graphs[handle._obj.value] = captured_work
        self.gpu.live_object_counts["graph"] += 1


def create_fake_tensorrt(gpu, version):
    """Return a module with a subset of the real bindings' names, which a test verifies."""

    def get_row_shape(name):
        row_shape, _ = (gpu.inputs | gpu.outputs)[name]
        return row_shape

    class IExecutionContext:
        def __init__(self):
            gpu.track_lifetime(self, "execution context", dependent_kind="graph")
            self._row_counts = {}
            self._addresses = {}
            self._has_run = False
            self._is_captured = False

        def set_input_shape(self, name, shape):
            gpu.enforce_rule(not self._is_captured, "a context changed after a graph was captured from it")
            self._row_counts[name] = shape[0]
            self._has_run = False
            return tuple(shape[1:]) == get_row_shape(name) and 1 <= shape[0] <= gpu.max_batch_size

        def get_tensor_shape(self, name):
            (row_count,) = set(self._row_counts.values())
            return (row_count, *get_row_shape(name))

        def set_device_memory(self, address, byte_count):
            self._addresses["scratch"] = address

        def set_tensor_address(self, name, address):
            self._addresses[name] = address
            return True

        def execute_async_v3(self, stream_handle):
            (row_count,) = set(self._row_counts.values())
            addresses = dict(self._addresses)
            if gpu.streams[stream_handle].captured_work is not None:
                gpu.enforce_rule(self._has_run, "a capture before the first run")
                self._is_captured = True
                if not gpu.can_capture:
                    return False
            self._has_run = True
            gpu.operation_counts["enqueue"] += 1
            gpu.enqueue_work(stream_handle, lambda: compute_outputs(row_count, addresses))
            return True

    def get_device_array(address, shape, dtype):
        return gpu.get_device_bytes(address, np.empty(shape, dtype).nbytes).view(dtype).reshape(shape)

    def compute_outputs(row_count, addresses):
        gpu.get_device_bytes(addresses["scratch"], ICudaEngine.device_memory_size_v2)
        arrays = {
            name: get_device_array(addresses[name], (row_count, *shape), dtype)
            for name, (shape, dtype) in (gpu.inputs | gpu.outputs).items()
        }
        gpu.enforce_rule(np.isin(arrays.get("layout", 0), (0, 1)).all(), "a layout index out of range")
        values = gpu.run_network(*(arrays[name] for name in gpu.inputs))
        for name, value in zip(gpu.outputs, values, strict=True):
            arrays[name][:] = value

    class IRuntimeCache:
        def __init__(self):
            gpu.track_lifetime(self, "kernel cache", dependent_kind="execution context")

        def deserialize(self, content):
            if content == b"kernels":
                gpu.operation_counts["kernels reused"] += 1

        def serialize(self):
            return b"kernels"

    class IRuntimeConfig:
        dynamic_shapes_kernel_specialization_strategy = "lazy"

        def __init__(self):
            gpu.track_lifetime(self, "runtime config", dependent_kind="execution context")

        def set_execution_context_allocation_strategy(self, strategy):
            self._allocation_strategy = strategy

        def create_runtime_cache(self):
            return IRuntimeCache()

        def set_runtime_cache(self, cache):
            return True

    class EngineInspector:
        def get_engine_information(self, report_format):
            return json.dumps({"Layers": [{"Outputs": [{"Format/Datatype": dtype}]} for dtype in gpu.layer_types]})

    class ICudaEngine:
        device_memory_size_v2 = 1024

        def __init__(self):
            gpu.track_lifetime(self, "engine", dependent_kind="execution context")

        def get_tensor_shape(self, name):
            return (-1, *get_row_shape(name))

        def get_tensor_dtype(self, name):
            _, dtype = (gpu.inputs | gpu.outputs)[name]
            return dtype

        def create_engine_inspector(self):
            return EngineInspector()

        def create_runtime_config(self):
            return IRuntimeConfig()

        def create_execution_context(self, config):
            allocation_strategy = config
            if isinstance(config, IRuntimeConfig):
                gpu.enforce_rule(config.dynamic_shapes_kernel_specialization_strategy == "eager", "generic kernels")
                allocation_strategy = config._allocation_strategy
            gpu.enforce_rule(allocation_strategy == "user managed", "a context with unshared scratch memory")
            return IExecutionContext()

    class Runtime:
        def __init__(self, logger):
            self._logger = logger

        def deserialize_cuda_engine(self, content):
            if gpu.can_deserialize and content == b"engine":
                return ICudaEngine()
            self._logger.log(SimpleNamespace(name="ERROR"), "Serialization assertion\nfailed")
            return None

    module = ModuleType("fake_tensorrt")
    classes = (IExecutionContext, IRuntimeCache, IRuntimeConfig, EngineInspector, ICudaEngine, Runtime)
    vars(module).update(
        {fake_class.__name__: fake_class for fake_class in classes},
        __version__=version,
        ILogger=type("ILogger", (), {}),
        nptype=lambda dtype: dtype,
        ComputeCapability=SimpleNamespace(__members__={"CURRENT": 1, "SM89": 89, "SM120": 120}),
        DynamicShapesKernelSpecializationStrategy=SimpleNamespace(EAGER="eager"),
        ExecutionContextAllocationStrategy=SimpleNamespace(USER_MANAGED="user managed"),
        LayerInformationFormat=SimpleNamespace(JSON="json"),
    )
    return module
