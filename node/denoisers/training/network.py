"""The network in training: its weights, its loss and its optimizer."""

from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from node.denoisers.learned import INPUT_COUNT, LOG_VARIANCE_RANGE
from node.denoisers.training.examples import Batch
from node.denoisers.unet import run_unet

# The channels at each level.
WIDTHS = (24, 48, 80)
# The factor on the updates of the input and output layers.
OUTER_LAYER_FACTOR = 0.25
MOMENTUM, WEIGHT_DECAY, MAX_GRADIENT_NORM = 0.95, 0.025, 0.5
# The weight in the loss of the predicted variance, against the root mean square error.
VARIANCE_WEIGHT = 0.05


class Network:
    """Trained by Muon: each matrix steps along its orthogonalized momentum.

    `torch.optim.Muon` computes in bfloat16, which many processors only emulate.
    """

    def __init__(self) -> None:
        self._weights = create_weights()
        self._momenta = {name: torch.zeros_like(matrix) for name, matrix in self._weights.items()}

    def compute_losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the mean of the patches' root mean square errors, and of the variances' loss."""
        outputs: Tensor = run_unet(batch.inputs, self._weights, convolve, torch.relu)
        noise, log_variance = outputs.unbind(-1)
        squared_error = (noise - batch.noise) ** 2
        # The floor is smooth, so that a value below it still has a gradient.
        variance = log_variance.clamp(max=10).exp() + np.exp(LOG_VARIANCE_RANGE[0] - 1).item()
        likelihood_loss = squared_error.detach() / variance + variance.log()
        return (
            (squared_error * batch.pixel_weights).sum((1, 2)).sqrt().mean(),
            (likelihood_loss * batch.pixel_weights).sum((1, 2)).mean(),
        )

    def train_on_batch(self, batch: Batch, learning_rate: float) -> None:
        error, variance_loss = self.compute_losses(batch)
        (error + VARIANCE_WEIGHT * variance_loss).backward()
        torch.nn.utils.clip_grad_norm_(self._weights.values(), MAX_GRADIENT_NORM)
        with torch.no_grad():
            for name, matrix in self._weights.items():
                momentum = self._momenta[name].lerp_(matrix.grad, 1 - MOMENTUM)
                update = orthogonalize(matrix.grad.lerp(momentum, MOMENTUM))
                if name in ("input", "output"):
                    update *= OUTER_LAYER_FACTOR
                matrix -= learning_rate * (update + WEIGHT_DECAY * matrix)
                matrix.grad = None

    def write_weights(self, path: Path) -> None:
        np.savez(path, **{name: w.detach().half().numpy() for name, w in self._weights.items()})


def create_weights() -> dict[str, Tensor]:
    """Return random matrices of (taps x inputs, outputs), named as `run_unet` expects."""
    shapes = {"input": (9 * INPUT_COUNT, WIDTHS[0]), "output": (9 * WIDTHS[0], 2)}
    for level, width in enumerate(WIDTHS):
        for stage, half in product(("encoder", "decoder"), "ab"):
            shapes[f"{stage}{level}{half}"] = 9 * width, width
        if level:
            shapes[f"down{level}"] = 4 * WIDTHS[level - 1], width
            shapes[f"up{level}"] = width, 4 * WIDTHS[level - 1]
    gains = {name: 0.1 if name == "output" or name.endswith("b") else 0.7 for name in shapes}
    return {
        name: (gains[name] / shape[0] ** 0.5 * torch.randn(shape)).requires_grad_()
        for name, shape in shapes.items()
    }


def convolve(features: Tensor, matrix: Tensor) -> Tensor:
    """The differentiable equivalent of `node.denoisers.convolution.convolve`."""
    kernel = matrix.T.contiguous().reshape(matrix.shape[1], 3, 3, -1).permute(0, 3, 1, 2)
    return functional.conv2d(features.permute(0, 3, 1, 2), kernel, padding=1).permute(0, 2, 3, 1)


def orthogonalize(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by five Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    result = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = result @ result.T
        result = 3.4445 * result + (2.0315 * gram @ gram - 4.775 * gram) @ result
    return result
