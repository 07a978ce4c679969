"""Runs a network in eager torch: the reference, and the back end for Apple's MPS or CUDA without TensorRT."""

from collections.abc import Sequence

import torch

from statecast_engines.engine import Array, Float32Array
from statecast_engines.networks.precision import convert_to_fp16


class TorchEngine:
    """An `Engine` on torch's accelerator, or else the CPU. It uses fp16 on an accelerator, unless `exact` is set."""

    worker_count = 1

    def __init__(
        self, tower: torch.nn.Module, test_inputs: Sequence[Array], max_accelerator_batch_size: int, *, exact: bool
    ) -> None:
        self.device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self.tower = tower
        self.reference_outputs: list[Float32Array] | None = None
        """The CPU's outputs for `test_inputs`, to validate an accelerator against. None on the CPU."""
        is_accelerated = self.device.type != "cpu"
        if is_accelerated:
            outputs = self.tower(*map(torch.from_numpy, test_inputs))
            self.reference_outputs = [output.detach().numpy() for output in outputs]
        self.tower.to(self.device)
        precision = "fp16" if is_accelerated and not exact else "fp32"
        if precision == "fp16":
            convert_to_fp16(self.tower)
        self.max_batch_size = max_accelerator_batch_size if is_accelerated else 1
        self.description = f"torch {precision} on {self.device.type}"

    def run_batch(self, inputs: Sequence[Array], *, use_all_cores: bool = False) -> list[Float32Array]:
        """Run the tower. `use_all_cores` has no effect."""
        with torch.inference_mode():
            outputs = self.tower(*(torch.from_numpy(array).to(self.device) for array in inputs))
        return [output.cpu().numpy() for output in outputs]

    def close(self) -> None:
        """Move the weights off the accelerator."""
        self.tower.cpu()
