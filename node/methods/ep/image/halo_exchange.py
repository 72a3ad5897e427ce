"""Border strips of adjacent blocks' noisy images, with which a denoiser sees past its block's edge.

A strip is sent as integer multiples of a step: the change since the last one on that link. That
relies on `Exchange` delivering every message until it drops the link for the epoch. All values are
in the signal's units, which the nodes share.
"""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from node.denoisers.base import MAX_NOISE_RATIO
from node.methods.ep.image.noisy_image import NoisyImage
from node.observation import Observation
from protocol.requests import Agree, Arrays, Exchange, Request

HALO_WIDTH = 4
# The quantizer's step, in standard deviations of the sender's noise.
RELATIVE_STEP = 0.8
# A change is rounded away from zero from this fraction of a step, so small ones cost nothing.
ROUNDING_THRESHOLD = 0.65
# A node keeps the strips of this many earlier blocks, which bounds the size of a checkpoint.
MAX_STORED_BLOCKS = 32

# An axis, and the direction along it.
type Side = tuple[int, int]
SIDES = ((0, -1), (0, 1), (1, -1), (1, 1))


@dataclass
class Strip:
    """One direction of a link: the copy of a strip that both ends keep."""

    side: Side  # Of the receiver's block
    mean: np.ndarray | None = None
    noise_std: float = np.inf

    def encode(self, block: NoisyImage) -> Arrays:
        """Return the message that updates the copy to the sender's `block`; none if it is close."""
        values = block.image[get_edge(reverse(self.side))]
        # The first message also holds the strip's mean.
        scale = np.float32([block.noise_std, *([values.mean()] if self.mean is None else [])])
        change = values - (scale[1] if self.mean is None else self.mean)
        steps = abs(change) / (RELATIVE_STEP * float(scale[0]) or np.inf)
        levels = np.sign(change) * np.floor(steps + 1 - ROUNDING_THRESHOLD).clip(0, 2**15 - 1)
        if self.mean is not None and not levels.any():
            return {}
        message = {"seam": levels.astype(np.int16), "seam_scale": scale}
        self.decode(message)
        return message

    def decode(self, message: Arrays) -> None:
        self.noise_std, *offset = message["seam_scale"].tolist()
        change = RELATIVE_STEP * self.noise_std * message["seam"]
        self.mean = change + (offset[0] if offset else self.mean)


class HaloExchange:
    """One node's halos, from the blocks of this epoch and from those of earlier epochs."""

    def __init__(self, observation: Observation) -> None:
        # Empty if the block's position is unknown.
        self._origin, self._shape = np.array(observation.origin or (), np.int32), observation.shape
        self._outgoing: dict[int, Strip] = {}
        self._incoming: dict[int, Strip] = {}
        self._earlier_strips: list[Strip] = []
        self._sent_block: NoisyImage | None = None
        self._is_exchanging = False
        # The pixels of a block that lie in any strip.
        self._is_border = np.ones(self._shape, bool)
        self._is_border[HALO_WIDTH:-HALO_WIDTH, HALO_WIDTH:-HALO_WIDTH] = False
        # All the blocks that this node recovered in the image, and the borders of the latest ones.
        state = observation.previous_state or {}
        if not np.array_equal(state.get("halo/shape", ()), self._shape):
            state = {}
        self._origins = list(state.get("halo/origins", ()))
        self._borders = list(state.get("halo/borders", ()))

    def discover_blocks(self, use_halos: bool) -> Generator[Request, Any, bool]:
        """Find the adjacent blocks, and fetch the strips of earlier ones, if `use_halos`.

        Returns whether blocks lie at different origins anywhere in the network.
        """
        own = {"origin": self._origin} if self._origin.size else {}
        origins = {node: arrays["origin"] for node, arrays in (yield Exchange(own)).items()}
        if not own:
            origins = {}
        elif use_halos:
            for node, origin in origins.items():
                if side := self._find_side(self._origin, origin):
                    self._incoming[node], self._outgoing[node] = Strip(side), Strip(reverse(side))
        # A node that has no origin holds no earlier blocks; -1 stands for this node.
        receivers = {**origins, -1: self._origin} if own and use_halos else {}
        earlier: dict[Side, dict[int, NoisyImage]] = {side: {} for side in SIDES}
        for origin, border in zip(reversed(self._origins), reversed(self._borders), strict=False):
            for node, receiver_origin in receivers.items():
                if side := self._find_side(receiver_origin, origin):
                    earlier[side][node] = self._restore_block(border)
        flags = [
            any(not np.array_equal(origin, self._origin) for origin in origins.values()),
            bool(self._incoming),
            any(np.array_equal(origin, self._origin) for origin in self._origins),
            *(bool(blocks.keys() - {-1}) for blocks in earlier.values()),
        ]
        agreed = yield Agree({"survey": np.array(flags)})
        has_distinct_origins, self._is_exchanging, is_new_image, *is_sent = agreed["survey"]
        if is_new_image:
            # An origin that recurs starts another frame or colour channel.
            self._origins, self._borders = [], []
            return bool(has_distinct_origins)
        for (side, blocks), is_side_sent in zip(earlier.items(), is_sent, strict=True):
            messages = {node: Strip(side).encode(block) for node, block in blocks.items()}
            received = [messages.pop(-1)] if -1 in messages else []
            if is_side_sent:
                received += (yield Exchange(each=messages, precise=("seam_scale",))).values()
            for message in received:
                self._earlier_strips.append(Strip(side))
                self._earlier_strips[-1].decode(message)
        return bool(has_distinct_origins)

    def exchange_strips(self, block: NoisyImage) -> Generator[Request, Any]:
        """Send the changes of this node's `block`, and apply those of the adjacent blocks."""
        if self._is_exchanging:
            strips = {} if block is self._sent_block else self._outgoing
            messages = {node: strip.encode(block) for node, strip in strips.items()}
            self._sent_block = block
            received = yield Exchange(each=messages, precise=("seam_scale",))
            for node in received.keys() & self._incoming:
                self._incoming[node].decode(received[node])

    def surround(self, block: NoisyImage) -> tuple[np.ndarray, np.ndarray, tuple[slice, ...]]:
        """Return `block` amid its strips, each pixel's relative noise, and the block's index."""
        strips = [
            (strip.side, strip.mean, max(strip.noise_std / block.noise_std, 1 / MAX_NOISE_RATIO))
            for strip in (*self._earlier_strips, *self._incoming.values())
            if strip.mean is not None and strip.noise_std < MAX_NOISE_RATIO * block.noise_std
        ]
        widths = np.zeros((2, 2), int)
        for (axis, direction), values, _ in strips:
            widths[axis, max(direction, 0)] = values.shape[axis]
        canvas = extend_edges(block.image, widths)
        inner = tuple(slice(w, w + n) for w, n in zip(widths[:, 0], self._shape, strict=True))
        relative_std = np.zeros(canvas.shape)
        relative_std[inner] = 1
        for side, values, ratio in strips:
            index = get_edge(side, inner[1 - side[0]], values.shape[side[0]])
            canvas[index], relative_std[index] = values, ratio
        return canvas, relative_std, inner

    def export_state(self, block: NoisyImage) -> Arrays:
        """Return what later epochs need, with this epoch's `block` added."""
        origins, borders = self._origins, self._borders
        if self._origin.size:
            origins = [*origins, self._origin]
            borders = [*borders, np.append(block.image[self._is_border], block.noise_std)]
        return {
            "halo/shape": np.array(self._shape),
            "halo/origins": np.array(origins),
            "halo/borders": np.array(borders[-MAX_STORED_BLOCKS:]),
        }

    def _restore_block(self, border: np.ndarray) -> NoisyImage:
        mean = np.zeros(self._shape)
        mean[self._is_border] = border[:-1]
        return NoisyImage(mean, border[-1])

    def _find_side(self, origin: np.ndarray, other_origin: np.ndarray) -> Side | None:
        """Return the side of the block at `origin` that the other block adjoins, if any."""
        distance = (other_origin - origin) / self._shape
        for axis, direction in SIDES:
            if distance[axis] == direction and distance[1 - axis] == 0:
                return axis, direction
        return None


def extend_edges(image: np.ndarray, widths: Iterable[Sequence[int]]) -> np.ndarray:
    """Return `np.pad(image, widths, "edge")`, in a fraction of its time."""
    for axis, (before, after) in enumerate(widths):
        image = image.take(np.arange(-before, image.shape[axis] + after), axis, mode="clip")
    return image


def reverse(side: Side) -> Side:
    return side[0], -side[1]


def get_edge(
    side: Side, along: slice = slice(None), width: int = HALO_WIDTH
) -> tuple[slice, slice]:
    """Return the index of the outermost `width` pixels on one `side` of an array."""
    axis, direction = side
    across = slice(width) if direction < 0 else slice(-width, None)
    return (along, across) if axis else (across, along)
