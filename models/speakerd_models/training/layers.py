"""Causal layers whose memory of the past is explicit, so that one definition trains and streams."""

import io
import warnings

import torch
from torch import Tensor, nn


class Memory:
    """Hands each layer the frames that precede its input, and collects those that the next call needs."""

    def __init__(self, state: Tensor | None) -> None:
        self._state = state
        self._used = 0
        self._following: list[Tensor] = []

    def extend(self, x: Tensor, frames: int) -> Tensor:
        """Put `frames` earlier frames before `x`, [batch, time, ...]. At the start they are zeros."""
        shape = [frames, *map(int, x.shape[2:])]
        size = int(torch.Size(shape).numel())
        if self._state is None:
            past = x.new_zeros([x.shape[0], *shape])
        else:
            past = self._state[:, self._used : self._used + size].reshape(-1, *shape)
        self._used += size
        extended = torch.cat([past, x], dim=1)
        self._following.append(extended[:, -frames:])
        return extended

    def following(self) -> Tensor:
        return torch.cat([frames.flatten(1) for frames in self._following], dim=1)


class Dense(nn.Module):
    """Linear, batch norm and ReLU on the last axis of [batch, time, width]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        frames, width = map(int, x.shape[1:])
        return torch.relu(self.norm(self.linear(x.reshape(-1, width)))).reshape(-1, frames, self.linear.out_features)


class TimeDelay(nn.Module):
    """A residual layer over this frame and two earlier ones."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.dense = Dense(3 * width, width)

    def forward(self, x: Tensor, memory: Memory) -> Tensor:
        step = self.dilation
        seen = memory.extend(x, 2 * step)
        mixed: Tensor = self.dense(torch.cat([seen[:, : -2 * step], seen[:, step:-step], x], dim=2))
        return x + mixed


class Convolution(nn.Module):
    """3 by 3 over [batch, time, band, channel]; residual where it keeps the shape."""

    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.history = 3 - stride[0]
        self.residual = inputs == outputs and stride == (1, 1)
        self.conv = nn.Conv2d(inputs, outputs, 3, stride, padding=(0, 1), bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor, memory: Memory) -> Tensor:
        seen = memory.extend(x, self.history).permute(0, 3, 1, 2)
        y = torch.relu(self.norm(self.conv(seen))).permute(0, 2, 3, 1)
        return x + y if self.residual else y


class _Streaming(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor, state: Tensor | None) -> tuple[Tensor, ...]:
        memory = Memory(state)
        return *self.network(frames, memory), memory.following()


def export(network: nn.Module, block: Tensor, outputs: list[str]) -> bytes:
    """Write `network` in the form that the engine's `Network` runs. `block` is one block of input."""
    streaming = _Streaming(network).eval()
    state = streaming(block, None)[-1].detach()
    inputs, outputs = ["frames", "state"], [*outputs, "following"]
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the tracer warns that the block's size is fixed
        torch.onnx.export(
            streaming,
            (block, state),
            file,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={name: {0: "streams"} for name in inputs + outputs},
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
