"""Stores a network's weights as int8. Unlike quantizing its activations ahead of time, this needs no calibration."""

from collections.abc import Container

import torch
from torch import Tensor, nn

MAX_LEVEL = 127


class Int8WeightLinear(nn.Module):
    """A linear layer whose int8 weights are dequantized by an ONNX node. For export only."""

    weight: Tensor
    step: Tensor
    """The weights' quantization step for each output channel."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        step = layer.weight.abs().amax(1).clamp(min=torch.finfo(torch.float32).tiny) / MAX_LEVEL
        self.register_buffer("weight", (layer.weight / step[:, None]).round().to(torch.int8))
        self.register_buffer("step", step)
        self.bias = layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        """Emit the ONNX nodes. The result has valid values only in the exported graph."""
        weight = torch.onnx.ops.symbolic(
            "DequantizeLinear", (self.weight, self.step), {"axis": 0}, dtype=inputs.dtype, shape=self.weight.shape
        )
        return inputs @ weight.T + self.bias


def convert_weights_to_int8(network: nn.Module, excluded_layer_names: Container[str]) -> None:
    """Quantize, in place, the weights of every linear layer in `network` that is not excluded."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear) and name not in excluded_layer_names:
            network.set_submodule(name, Int8WeightLinear(layer))
