"""Write a measurements directory: node files and their truth."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from launch.readers.measurements import RELAY_SUFFIX, format_epoch_name, format_node_name
from launch.sources.base import NodeInput, create_nan_array
from protocol.requests import Arrays


def write_measurements(
    directory: Path, epoch: int, epoch_count: int, node: int, arrays: Arrays | None
) -> None:
    """Write one node file. Without `arrays`, mark the node as a relay."""
    directory = directory / format_epoch_name(epoch) if epoch_count > 1 else directory
    directory.mkdir(parents=True, exist_ok=True)
    if arrays is None:
        (directory / f"{format_node_name(node)}{RELAY_SUFFIX}").touch()
    else:
        np.savez(directory / format_node_name(node), allow_pickle=False, **arrays)


def write_truth(file: Path, inputs: Sequence[Mapping[int, NodeInput]], node_count: int) -> None:
    """Write a `(node_count, *shape)` array for each epoch, with NaN for relays, to a .npz file."""
    stacks = {}
    for epoch, node_inputs in enumerate(inputs):
        signals = {
            node: item.signal for node, item in node_inputs.items() if item.signal is not None
        }
        shape = next((item.shape for item in node_inputs.values()), ())
        stack = create_nan_array((node_count, *shape), [signals])
        for node, signal in signals.items():
            stack[node] = signal
        stacks[format_epoch_name(epoch) if len(inputs) > 1 else "signals"] = stack
    with file.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **stacks)
