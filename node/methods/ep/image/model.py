"""The model for images: VAMP on each block, helped by halos or by a shared background."""

from collections.abc import Generator
from pkgutil import resolve_name
from typing import Any

import numpy as np

from node.denoisers import BUILT_IN_DENOISERS
from node.denoisers.base import Denoiser
from node.denoisers.patch_dct import PatchDctDenoiser
from node.methods.ep.image import background
from node.methods.ep.image.halo_exchange import HaloExchange, extend_edges
from node.methods.ep.image.lmmse import LinearStep
from node.methods.ep.image.noisy_image import NoisyImage
from node.methods.ep.image.solver import VampSolver
from node.observation import Observation
from protocol.requests import Agree, Arrays, Request

# The iterations in which the background is averaged, and each average's `relative_step`. It is most
# of the traffic, so the blocks converge between averages, and the first ones are coarse.
BACKGROUND_STEPS = {3: 1.0, 5: 0.7, 7: 0.35, 10: 0.2, 20: 0.2, 30: 0.2}
# The warm-up ends after this many steps, or when one leaves this fraction of the noise's deviation.
MAX_WARM_UP_COUNT, MAX_WARM_UP_RATIO = 6, 0.82
# The least (1 - u) d for a warm-up. Below it, `patches` diverges or fills wide gaps poorly.
MIN_WARM_UP_RATE = 0.06
# The noise with which a constant block takes no weight in the background.
UNINFORMATIVE_STD = 1e6


class ImageModel:
    """A `Model`. `prior` is a `Denoiser` subclass, or the name of a built-in one."""

    def __init__(
        self,
        observation: Observation,
        prior: str | type[Denoiser] = "learned",
        share_background: bool = True,
        exchange_halos: bool = True,
    ) -> None:
        denoiser_class = (
            resolve_name(BUILT_IN_DENOISERS[prior]) if isinstance(prior, str) else prior
        )
        self._denoiser: Denoiser = denoiser_class()
        self._linear_step = LinearStep(observation.sensing, observation.y)
        self._solver = VampSolver(self._linear_step)
        self._pixel_scales = self._linear_step.scale / self._linear_step.gain
        self._halos, self._tolerance = HaloExchange(observation), observation.tolerance
        self._shares_background, self._uses_halos = share_background, exchange_halos
        self._background: NoisyImage | None = None
        self._update_count, self._denoised_pixel_count = 0, 0
        self._iteration, self._change = 0, np.inf if self._linear_step.scale else 0.0
        self._estimate = np.full(observation.shape, self._linear_step.offset)
        self._warm_up_count = 0
        if self._denoiser.needs_warm_up and self._linear_step.scale:
            self._warm_up()
        self._noisy_block = self._compute_noisy_block()

    @property
    def operation_count(self) -> float | None:
        if (operations_per_pixel := self._denoiser.operations_per_pixel) is None:
            return None
        linear_step = self._linear_step
        step_count = self._warm_up_count + self._update_count
        linear = linear_step.setup_operations + step_count * linear_step.step_operations
        patch_operations = PatchDctDenoiser.operations_per_pixel * self._estimate.size
        warm_up = self._warm_up_count * patch_operations
        return float(linear + warm_up + self._denoised_pixel_count * operations_per_pixel)

    def step(self) -> Generator[Request, Any, tuple[np.ndarray, float]]:
        self._iteration += 1
        if self._iteration == 1 and (self._uses_halos or self._shares_background):
            has_distinct_origins = yield from self._halos.discover_blocks(self._uses_halos)
            self._shares_background &= not has_distinct_origins
        yield from self._halos.exchange_strips(self._noisy_block)
        if self._shares_background and self._iteration in BACKGROUND_STEPS:
            yield from self._update_background()
        # A converged node stops computing while slower nodes finish.
        is_active = self._change >= self._tolerance or self._background is not None
        if is_active and self._linear_step.scale:
            self._change = self._solver.update(*self._denoise_block(), self._background)
            self._update_count += 1
            self._noisy_block = self._compute_noisy_block()
            self._estimate = self._to_signal(self._solver.compute_estimate())
        return self._estimate, self._change

    def _warm_up(self) -> None:
        """Iterate alone with the fast `patches` denoiser, while that makes good progress."""
        solver, previous_std = self._solver, np.inf
        while (
            self._warm_up_count < MAX_WARM_UP_COUNT
            and (1 - solver.extrinsic.structure) * solver.extrinsic.rate > MIN_WARM_UP_RATE
            and solver.noisy.noise_std < MAX_WARM_UP_RATIO * previous_std
        ):
            previous_std = solver.noisy.noise_std
            solver.update(*PatchDctDenoiser().denoise(*solver.noisy), None)
            self._warm_up_count += 1
        solver.restart_mean()

    def _to_signal(self, image: np.ndarray) -> np.ndarray:
        return self._linear_step.offset + self._pixel_scales * image

    def _compute_noisy_block(self) -> NoisyImage:
        """Return the denoiser's next input in the signal's units."""
        image, noise_std = self._solver.noisy
        return NoisyImage(self._to_signal(image), self._linear_step.scale * noise_std)

    def _denoise_block(self) -> tuple[np.ndarray, np.ndarray]:
        image, noise_std = self._solver.noisy
        if self._background is not None:
            common = self._background.image
            innovation, variances = self._denoise(NoisyImage(image - common, noise_std))
            return common + innovation, variances
        canvas, relative_std, inner = self._halos.surround(self._noisy_block)
        widths = [(part.start, n - part.stop) for part, n in zip(inner, canvas.shape, strict=True)]
        canvas = (canvas - self._linear_step.offset) / extend_edges(self._pixel_scales, widths)
        estimate, variances = self._denoise(NoisyImage(canvas, noise_std), relative_std)
        return estimate[inner], variances[inner]

    def _denoise(
        self, noisy: NoisyImage, relative_std: np.ndarray | float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Denoise in another of the eight orientations in each iteration."""
        self._denoised_pixel_count += noisy.image.size
        self._denoiser.effective_rate = self._solver.extrinsic.rate
        mirror, turns = (-1) ** (self._iteration // 4), self._iteration % 4
        inputs = np.array(np.broadcast_arrays(noisy.image, relative_std))
        image, relative_std = np.rot90(inputs[:, ::mirror], turns, (1, 2))
        outputs = self._denoiser.denoise_with_halo(image, noisy.noise_std, relative_std)
        estimate, variances = np.rot90(np.array(outputs, float), -turns, (1, 2))[:, ::mirror]
        return estimate, variances

    def _update_background(self) -> Generator[Request, Any]:
        extrinsic, is_constant = self._solver.extrinsic, not self._linear_step.scale
        noise_std = UNINFORMATIVE_STD if is_constant else extrinsic.noise_variance**0.5
        own = NoisyImage(extrinsic.image, noise_std)
        fingerprint, step = self._linear_step.fingerprint, BACKGROUND_STEPS[self._iteration]
        others = yield from background.average_other_images(own, fingerprint, step)
        self._background = None
        if others and not is_constant:
            self._background = background.estimate_background(own, others, self._denoise)
        if self._iteration == min(BACKGROUND_STEPS):
            # If no node has a use for the first background, the network stops looking.
            agreed = yield Agree({"survey": np.array([self._background is not None])})
            self._shares_background = bool(agreed["survey"][0])

    def details(self) -> Arrays:
        scale, shape = self._pixel_scales, self._linear_step.shape
        common = np.zeros(shape) if self._background is None else scale * self._background.image
        return {
            "std": scale * np.sqrt(self._solver.compute_variances()),
            "common": common,
            "innovation": self._estimate - common,
        }

    def export_state(self) -> Arrays:
        return self._halos.export_state(self._noisy_block)
