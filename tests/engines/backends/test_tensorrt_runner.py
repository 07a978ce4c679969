"""The TensorRT engine's logic, on a fake GPU. The tests that need a real one are in test_gpu.py."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from engines import toy_encoder
from engines.fake_gpu import FakeGpu, create_fake_tensorrt
from engines.toy_encoder import create_batch
from statecast_engines.backends.tensorrt import runner
from statecast_engines.backends.tensorrt.build import get_or_build_engine
from statecast_engines.backends.tensorrt.cuda_executor import CudaContextExecutor
from statecast_engines.backends.tensorrt.library import RTX_LIBRARY, STANDARD_LIBRARY, BuildTarget
from statecast_engines.backends.tensorrt.network import count_tensor_precisions
from statecast_engines.engine import EngineError
from statecast_engines.loading.export_config import ONNX_FILE


def build_toy_engine(target):
    return get_or_build_engine(toy_encoder.create_cached_export("fp16") / ONNX_FILE, target)


def load_engine(library=STANDARD_LIBRARY):
    target = BuildTarget(library, "1.0", "8.9")
    return runner.TensorRtEngine(build_toy_engine(target), target)


def assert_outputs_correct(outputs, inputs):
    for actual, expected in zip(outputs, toy_encoder.run_network(*inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)


def assert_batch_runs_correctly(engine, inputs):
    assert_outputs_correct(engine.run_batch(inputs), inputs)


def wait_for_launch_count(gpu, expected_count):
    deadline = time.monotonic() + 10
    while gpu.operation_counts["graph launch"] != expected_count:
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def engine(fake_gpu):
    with closing(load_engine()) as engine:
        yield engine


@pytest.mark.parametrize("library", [STANDARD_LIBRARY, RTX_LIBRARY])
def test_every_batch_size_launches_a_graph_and_allocates_nothing(fake_gpu, library):
    with closing(load_engine(library)) as engine:
        initial_counts = fake_gpu.operation_counts.copy()
        batches = [create_batch(row_count, seed=row_count) for row_count in range(1, engine.max_batch_size + 1)]
        results = [engine.run_batch(inputs, use_all_cores=index % 2 == 0) for index, inputs in enumerate(batches)]
    assert fake_gpu.operation_counts - initial_counts == {"graph launch": 32, "upload": 64}
    # Checked last, to show that neither later batches nor closing overwrote them.
    for outputs, inputs in zip(results, batches, strict=True):
        assert_outputs_correct(outputs, inputs)


def test_outputs_are_correct_with_more_threads_than_slots(engine):
    def check_batch(seed):
        assert_batch_runs_correctly(engine, create_batch(1 + seed * 7 % 32, seed))

    with ThreadPoolExecutor(engine.worker_count + 2) as executor:
        list(executor.map(check_batch, range(200)))


def test_second_batch_is_launched_while_the_first_is_unfinished(engine, fake_gpu):
    fake_gpu.is_running = False
    with ThreadPoolExecutor(2) as executor:
        try:
            first_future = executor.submit(engine.run_batch, create_batch(3, seed=1))
            wait_for_launch_count(fake_gpu, 1)
            second_future = executor.submit(engine.run_batch, create_batch(3, seed=2))
            wait_for_launch_count(fake_gpu, 2)
            assert not first_future.done()
        finally:
            fake_gpu.is_running = True
    assert_outputs_correct(first_future.result(), create_batch(3, seed=1))
    assert_outputs_correct(second_future.result(), create_batch(3, seed=2))


@pytest.mark.parametrize(
    "inputs",
    [
        pytest.param(create_batch(0), id="no rows"),
        pytest.param(create_batch(33), id="too many rows"),
        pytest.param(create_batch(2)[:1], id="missing input"),
        pytest.param([create_batch(2)[0], create_batch(1)[1]], id="unequal row counts"),
        pytest.param([create_batch(2)[0][:, :1], create_batch(2)[1]], id="wrong shape"),
        pytest.param([create_batch(2)[0] / 255, create_batch(2)[1]], id="wrong dtype"),
    ],
)
def test_malformed_batch_is_rejected_and_leaks_no_slot(engine, inputs):
    for _ in range(engine.worker_count):
        with pytest.raises(EngineError, match="takes 1 to 32 rows"):
            engine.run_batch(inputs)
    assert_batch_runs_correctly(engine, create_batch(2))


def test_engine_runs_without_graphs_if_capture_fails(fake_gpu):
    fake_gpu.can_capture = False
    with closing(load_engine()) as engine:
        assert engine.description.endswith("without CUDA graphs")
        assert_batch_runs_correctly(engine, create_batch(5))


def test_rtx_reuses_its_compiled_kernels(fake_gpu):
    for earlier_start_count in range(2):
        load_engine(RTX_LIBRARY).close()
        assert fake_gpu.operation_counts["kernels reused"] == earlier_start_count


def test_failed_load_reports_the_cause_and_frees_everything(fake_gpu):
    fake_gpu.can_deserialize = False
    with pytest.raises(EngineError, match=r"delete it to build it again\): Serialization assertion failed"):
        load_engine()
    assert "statecast-gpu" not in [thread.name for thread in threading.enumerate()]


def test_fp32_engine_is_rejected_but_a_fully_fused_one_is_not(fake_gpu):
    fake_gpu.layer_types = ["Float"] * 100
    with pytest.raises(EngineError, match="is fp32, not fp16"):
        load_engine()
    fake_gpu.layer_types = ["UInt8", "Int32", "Float", "Float", "Float"]
    load_engine().close()


def test_each_spelling_of_a_precision_is_counted():
    report = """{"Name": "Half", "Format/Datatype": "Row major linear FP16 format"}, {"Format/Datatype": "Half"},
        {"Datatype": "Float"}, {"Format/Datatype": "BFloat16"}"""
    assert count_tensor_precisions(report) == {"fp16": 2, "fp32": 1}


def test_device_fault_raises_engine_error_and_the_context_is_still_released(engine, fake_gpu):
    fake_gpu.has_fault = True
    with pytest.raises(EngineError, match="illegal memory access"):
        engine.run_batch(create_batch(1))
    engine.close()
    assert fake_gpu.context_thread_id is None


def test_hung_gpu_times_out_and_the_slot_stays_usable(engine, fake_gpu, monkeypatch):
    fake_gpu.is_running = False
    with monkeypatch.context() as patch, pytest.raises(EngineError, match=r"within 0\.05 s"):
        patch.setattr(runner, "BATCH_TIMEOUT_SECONDS", 0.05)
        engine.run_batch(create_batch(4))
    fake_gpu.is_running = True
    for seed in (1, 2):
        assert_batch_runs_correctly(engine, create_batch(4, seed))


def test_close_waits_for_the_batch_in_flight_and_rejects_later_ones(engine, fake_gpu):
    fake_gpu.is_running = False
    with ThreadPoolExecutor(2) as executor:
        try:
            batch_future = executor.submit(engine.run_batch, create_batch(2))
            wait_for_launch_count(fake_gpu, 1)
            close_future = executor.submit(engine.close)
            with pytest.raises(TimeoutError):
                close_future.result(0.05)
        finally:
            fake_gpu.is_running = True
    assert_outputs_correct(batch_future.result(), create_batch(2))
    with pytest.raises(EngineError, match="closed"):
        engine.run_batch(create_batch(1))


def test_executor_runs_its_final_job_after_a_shutdown_timeout_and_rejects_new_jobs():
    executor = CudaContextExecutor()
    can_proceed = threading.Event()
    has_finished = threading.Event()

    def finish_when_allowed():
        can_proceed.wait(30)
        has_finished.set()

    executor.shut_down(finish_when_allowed, timeout_seconds=0)
    with pytest.raises(EngineError, match="closed"):
        executor.run_job(pytest.fail, timeout_seconds=30)
    can_proceed.set()
    assert has_finished.wait(30)
    executor._thread.join(30)
    assert not executor._thread.is_alive()


def test_unclosed_engine_releases_its_context_at_exit(fake_gpu):
    target = BuildTarget(STANDARD_LIBRARY, "1.0", "8.9")
    script = f"""
import atexit, pathlib, sys
from engines.fake_gpu import FakeGpu, create_fake_tensorrt
from statecast_engines.backends.tensorrt import driver, library, runner

gpu = FakeGpu()
driver._load_driver = lambda: gpu.driver
sys.modules.update({{"pycuda.driver": gpu.pycuda, "tensorrt": create_fake_tensorrt(gpu, "11.4.0")}})

@atexit.register
def print_final_state():
    context_count = gpu.live_object_counts["primary context"]
    print(gpu.operation_counts["engine"], gpu.context_thread_id, gpu.violations, context_count)

engine = runner.TensorRtEngine(pathlib.Path(sys.argv[1]), library.{target!r})
"""
    command = [sys.executable, "-c", script, build_toy_engine(target)]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (0, "1 None [] 0\n", "")


def test_fake_tensorrt_has_only_names_that_the_real_bindings_have():
    real_tensorrt = pytest.importorskip("tensorrt_rtx")
    for name, value in vars(create_fake_tensorrt(FakeGpu(), "1")).items():
        if not name.startswith("_"):
            fake_members = {member for member in vars(value) if not member.startswith("_")}
            assert fake_members <= set(dir(getattr(real_tensorrt, name))), name
