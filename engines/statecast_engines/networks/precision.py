"""Converts an image tower to int8 or fp16."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

from statecast_engines.engine import Array
from statecast_engines.networks.image import ImageTower, create_frozen_linear

# An MLP keeps this many neurons in floating point if its largest activation exceeds the median by `OUTLIER_RATIO`.
OUTLIER_NEURON_COUNT = 16
OUTLIER_RATIO = 12
# SmoothQuant's exponent: how much of the spread between input channels moves into the weights.
SMOOTHING_EXPONENT = 0.65
SMOOTHING_EXPONENT_AFTER_GELU = 0.5
# The linear layers that run on every patch, and so dominate the cost.
QUANTIZED_LAYER_PREFIXES = ("blocks.", "values", "project_patches")


def measure_activation_ranges(tower: ImageTower, batches: Iterable[Sequence[Array]]) -> dict[str, Tensor]:
    """Return the int8 calibration for `batches`, which are outputs of `Layouts.pack`.

    It maps each quantized layer's name to its inputs' minimum, maximum and mean, of shape (3, input channel).
    """
    names_by_layer: dict[nn.Module, str] = {
        layer: name
        for name, layer in tower.named_modules()
        if isinstance(layer, nn.Linear) and name.startswith(QUANTIZED_LAYER_PREFIXES)
    }
    batch_ranges: dict[str, list[Tensor]] = {name: [] for name in names_by_layer.values()}

    def record_range(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        rows = inputs[0].flatten(0, -2)
        batch_ranges[names_by_layer[layer]].append(torch.stack([rows.amin(0), rows.amax(0), rows.mean(0)]))

    hooks = [layer.register_forward_pre_hook(record_range) for layer in names_by_layer]
    for batch in batches:
        tower(*map(torch.from_numpy, batch))
    for hook in hooks:
        hook.remove()
    return {name: _merge_ranges(ranges) for name, ranges in batch_ranges.items()}


def _merge_ranges(batch_ranges: list[Tensor]) -> Tensor:
    minima, maxima, means = torch.stack(batch_ranges, dim=1)
    return torch.stack([minima.amin(0), maxima.amax(0), means.mean(0)])


class Int8Linear(nn.Module):
    """A linear layer with int8 weights and uint8 inputs, as ONNX quantize and dequantize pairs. For export only."""

    weight: Tensor
    step: Tensor
    """The weights' quantization step for each output channel."""
    bias: Tensor
    gain: Tensor
    shift: Tensor
    """`inputs * gain + shift` maps each input channel's calibrated range into 0 to 255."""

    def __init__(self, layer: nn.Linear, ranges: Tensor, *, is_after_gelu: bool = False) -> None:
        super().__init__()
        minimum, maximum, mean = ranges
        centre = torch.zeros_like(minimum) if is_after_gelu else (minimum + maximum) / 2
        amplitude = (maximum - centre).clamp(min=float((maximum - centre).median()) / 2)
        exponent = SMOOTHING_EXPONENT_AFTER_GELU if is_after_gelu else SMOOTHING_EXPONENT
        scale = amplitude**exponent / layer.weight.norm(dim=0) ** (1 - exponent)
        scaled_minimum = ((minimum - centre) / scale).min()
        scaled_maximum = ((maximum - centre) / scale).max()
        scaled_range = scaled_maximum - scaled_minimum
        input_step = scale * scaled_range / 255
        origin = centre + (255 * scaled_minimum / scaled_range).floor() * input_step

        scaled_weight = layer.weight * input_step
        weight_step = scaled_weight.abs().amax(1, keepdim=True) / 127
        quantized_weight = (scaled_weight / weight_step).round()
        mean_rounding_error = (scaled_weight - quantized_weight * weight_step) @ ((mean - origin) / input_step)
        self.register_buffer("weight", quantized_weight.to(torch.int8))
        self.register_buffer("step", weight_step[:, 0])
        self.register_buffer("bias", layer.bias + layer.weight @ origin + mean_rounding_error)
        self.register_buffer("gain", 1 / input_step)
        self.register_buffer("shift", -origin / input_step)

    def forward(self, inputs: Tensor) -> Tensor:
        """Emit the ONNX nodes. The result has valid values only in the exported graph."""
        create_node = torch.onnx.ops.symbolic
        scale = torch.tensor(1.0)
        zero_point = torch.tensor(0, dtype=torch.uint8)
        scaled_inputs = inputs * self.gain + self.shift
        levels = create_node(
            "QuantizeLinear", (scaled_inputs, scale, zero_point), dtype=torch.uint8, shape=inputs.shape
        )
        activations = create_node(
            "DequantizeLinear", (levels, scale, zero_point), dtype=inputs.dtype, shape=inputs.shape
        )
        weight = create_node(
            "DequantizeLinear", (self.weight, self.step), {"axis": 0}, dtype=inputs.dtype, shape=self.weight.shape
        )
        return activations @ weight.T + self.bias


class Int8Mlp(nn.Module):
    """A transformer block's MLP in int8, except for its outlier neurons, which stay in floating point.

    Their activations are a hundred times the others', so a shared quantization step would round the others to zero.
    """

    def __init__(self, mlp: nn.Module, up_ranges: Tensor, down_ranges: Tensor) -> None:
        super().__init__()
        up = mlp.get_submodule("fc1")
        activation = mlp.get_submodule("act")
        down = mlp.get_submodule("fc2")
        assert isinstance(up, nn.Linear)
        assert isinstance(down, nn.Linear)
        _, peaks, _ = down_ranges
        is_outlier = torch.zeros_like(peaks, dtype=torch.bool)
        if peaks.max() > OUTLIER_RATIO * peaks.median():
            is_outlier[(peaks * down.weight.norm(dim=0)).topk(OUTLIER_NEURON_COUNT).indices] = True

        is_quantized = ~is_outlier
        bulk_up = create_frozen_linear(up.weight[is_quantized], up.bias[is_quantized])
        bulk_down = create_frozen_linear(down.weight[:, is_quantized], down.bias)
        self.bulk = nn.Sequential(
            Int8Linear(bulk_up, up_ranges),
            activation,
            Int8Linear(bulk_down, down_ranges[:, is_quantized], is_after_gelu=True),
        )
        outlier_up = create_frozen_linear(up.weight[is_outlier], up.bias[is_outlier])
        outlier_down = create_frozen_linear(down.weight[:, is_outlier], down.bias * 0)
        self.outliers = nn.Sequential(outlier_up, activation, outlier_down) if is_outlier.any() else None

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the sum of the int8 neurons' and the outlier neurons' contributions."""
        outputs: Tensor = self.bulk(inputs)
        if self.outliers is not None:
            outputs = outputs + self.outliers(inputs)
        return outputs


def convert_to_int8(tower: ImageTower, ranges: Mapping[str, Tensor]) -> None:
    """Quantize, in place, each layer that has a result of `measure_activation_ranges` in `ranges`."""
    for name, layer in list(tower.named_modules()):
        if f"{name}.fc1" in ranges:
            tower.set_submodule(name, Int8Mlp(layer, ranges[f"{name}.fc1"], ranges[f"{name}.fc2"]))
        elif name in ranges and ".mlp." not in name:
            tower.set_submodule(name, Int8Linear(layer, ranges[name]))


class Fp32Norm(nn.Module):
    """A layer norm that computes in fp32, because its sum of squares overflows fp16."""

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.norm = norm.float()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the normalized inputs, in their original dtype."""
        outputs: Tensor = self.norm(inputs.float())
        return outputs.to(inputs.dtype)


def convert_to_fp16(tower: nn.Module) -> None:
    """Convert `tower` to fp16 in place, except for its layer norms."""
    tower.half()
    for name, layer in list(tower.named_modules()):
        if isinstance(layer, nn.LayerNorm):
            tower.set_submodule(name, Fp32Norm(layer))
