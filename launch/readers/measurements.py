"""Node files: their names, and the reading and validation of one node's measurements."""

import math
import re
from pathlib import Path

import numpy as np

from launch.errors import InputError
from launch.formatting import format_names
from launch.readers.array_files import is_matlab, load_arrays
from launch.readers.signals import to_double
from launch.readers.validation import check_size, report_read_errors
from protocol.requests import Arrays

# An empty file with this suffix marks a node without a signal, so that a lost file is detected.
RELAY_SUFFIX = ".relay"
OPERATOR_NAMES = ({"phi"}, {"D"}, {"left", "right"})


def format_epoch_name(epoch: int) -> str:
    return f"epoch_{epoch:04d}"


def format_node_name(node: int) -> str:
    return f"node_{node:03d}"


def list_node_files(directory: Path) -> list[dict[int, Path]]:
    """Return the node files by epoch and node, without opening them."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory; name the one that holds node_000.npz")
    epochs = _list_numbered_paths(directory, r"epoch_(\d+)")
    files = [
        _list_numbered_paths(path, r"node_?(\d+)\.(npz|mat|relay)")
        for path in epochs.values() or [directory]
    ]
    # A MATLAB loop counts from 1. Among NumPy files, an absent number 0 is a lost file.
    is_from_matlab = any(is_matlab(file) for epoch in files for file in epoch.values())
    first_epoch = int(is_from_matlab and 0 not in epochs)
    first_node = int(is_from_matlab and not any(0 in epoch for epoch in files))
    if absent := set(range(first_epoch, first_epoch + len(epochs))) - set(epochs):
        raise InputError(
            f"{directory / format_epoch_name(min(absent))} is missing; number epochs without gaps"
        )
    if not any(files):
        raise InputError(
            f"{directory} contains no node files; name them node_000.npz, node_001.npz, ..."
        )
    return [{node - first_node: file for node, file in epoch.items()} for epoch in files]


def _list_numbered_paths(directory: Path, pattern: str) -> dict[int, Path]:
    paths: dict[int, Path] = {}
    for path in sorted(directory.iterdir()):
        match = re.fullmatch(pattern, path.name, re.IGNORECASE)
        if match and (first := paths.setdefault(int(match[1]), path)) != path:
            raise InputError(f"{first} and {path.name} have the same number; remove one")
    return dict(sorted(paths.items()))


def read_measurements(file: Path) -> dict[str, np.ndarray]:
    arrays = load_arrays(file)
    with report_read_errors(file, "measurements", ()):
        return validate_measurements(arrays, is_matlab(file))


def read_workspace(file: Path) -> list[dict[str, np.ndarray]]:
    """Return each node's measurements from one file for all nodes.

    A cell array has a cell for each node, and `y` may have a column for each. Any other array
    is common to all nodes, unless it has one more axis, of the nodes.
    """
    variables = load_arrays(file)
    arrays = _resolve_aliases(
        {n: a for n, a in variables.items() if not _is_unrelated_variable(n, a)}
    )
    with report_read_errors(file, "measurements", ()):
        matrix = next((arrays[name] for name in ("phi", "D", "left") if name in arrays), None)
        if matrix is None or "y" not in arrays:
            names = format_names(list(variables)) or "no array"
            raise InputError(f"it contains {names}, but a workspace requires y or Y, and Phi or A")
        y, node_axis = arrays["y"], -1 if is_matlab(file) else 0
        if y.dtype != object and "left" in arrays:
            y = np.moveaxis(y, node_axis, 0) if y.ndim == 3 else y[None]
        elif y.dtype != object:
            first = matrix[0] if matrix.dtype == object else matrix
            row_count = first.shape[int(first.ndim == 3 and node_axis == 0)] if first.ndim else 0
            y = np.atleast_2d(y)
            y = y.T if len(y) == row_count else y
        stacks = {"y": y}
        for name in sorted(arrays.keys() - {"y"}):
            array = arrays[name]
            if array.dtype == object or array.ndim == 3:
                stacks[name] = array if array.dtype == object else np.moveaxis(array, node_axis, 0)
            elif name == "origin":
                stacks[name] = np.atleast_2d(array)
            if len(stacks.get(name, y)) != len(y):
                raise InputError(f"y has {len(y)} nodes, but {name} has {len(stacks[name])}")
        check_size(len(y), 1 if "phi" in stacks or "D" in stacks else matrix.size)
        nodes = []
        for node in range(len(y)):
            try:
                provided = arrays | {name: stack[node] for name, stack in stacks.items()}
                nodes.append(validate_measurements(provided, is_matlab(file)))
            except InputError as error:
                raise InputError(f"node {node}: {error}") from None
        return nodes


def _is_unrelated_variable(name: str, array: np.ndarray) -> bool:
    """Return whether a scalar or vector has the name of a sensing matrix, as an angle phi does."""
    is_matrix_name = name.rpartition(".")[2].lower() in ("a", "d", "phi", "left", "right")
    return is_matrix_name and array.dtype != object and array.squeeze().ndim < 2


def _resolve_aliases(arrays: Arrays) -> dict[str, np.ndarray]:
    """Return the arrays of a node file under their standard names. Others are dropped.

    Case and an enclosing struct do not matter. Of `y` and `Y`, the larger is used: the other is
    left over from a loop. So is a single `phi` beside a cell array `A`.
    """
    result: dict[str, np.ndarray] = {}
    for name, array in sorted(
        arrays.items(), key=lambda item: (item[1].dtype == object, item[1].size)
    ):
        field = name.rpartition(".")[2]
        if field.lower() in ("y", "phi", "left", "right", "shape", "origin") or field in ("D", "A"):
            result[field if field in ("D", "A") else field.lower()] = array
    matrix = result.pop("A", None)
    others = [result[name] for name in ("phi", "D", "left") if name in result]
    if matrix is not None and all(matrix.dtype == object != other.dtype for other in others):
        result["phi"] = matrix
    return result


def validate_measurements(arrays: Arrays, is_column_major: bool = False) -> dict[str, np.ndarray]:
    """Return flat `y`, `shape`, any `origin`, and `phi`, `D`, or `left` and `right`, in C order."""
    provided, arrays = list(arrays), _resolve_aliases(arrays)
    operator = set(arrays) & set().union(*OPERATOR_NAMES)
    if operator not in OPERATOR_NAMES:
        names = format_names(provided) or "no array"
        raise InputError(
            f"it contains {names}, but requires exactly one of phi (or A), D, or left and right"
        )
    if "shape" not in arrays and all(arrays[name].ndim == 2 for name in operator):
        arrays["shape"] = np.array([arrays[name].shape[1] for name in sorted(operator)])
    for name in ("y", *sorted(operator), "shape"):
        if name not in arrays or not arrays[name].size:
            raise InputError(f"{name} is missing or empty; provide y and the sensing matrix")
        if arrays[name].dtype.kind not in "biufc":
            raise InputError(f"{name} must be a numeric array")
        if not np.isfinite(arrays[name]).all():
            raise InputError(f"{name} contains NaN or infinity; omit those measurements")
        if name in operator and (arrays[name].ndim != 2 or not arrays[name].any()):
            raise InputError(f"{name} must be a matrix that is not all zero")
    validate = _validate_separable if "left" in operator else _validate_dense
    result = {name: to_double(arrays[name]) for name in ("y", *sorted(operator))}
    result |= validate(result, _get_integers(arrays, "shape", minimum=1), is_column_major)
    if "origin" in arrays:
        result["origin"] = np.array(_get_integers(arrays, "origin", minimum=0))
        if len(result["origin"]) != len(result["shape"]):
            raise InputError("origin must have as many entries as shape")
    return result


def _get_integers(arrays: Arrays, name: str, minimum: int) -> tuple[int, ...]:
    values = arrays[name].ravel()
    if values.size > 2 or (values < minimum).any() or (values % 1).any():
        raise InputError(f"{name} must be one or two integers, each at least {minimum}")
    return tuple(map(int, values))


def _validate_dense(arrays: Arrays, shape: tuple[int, ...], is_column_major: bool) -> Arrays:
    name = "phi" if "phi" in arrays else "D"
    y, matrix, sample_count = arrays["y"], arrays[name], math.prod(shape)
    if y.squeeze().ndim > 1:
        raise InputError(f"y has shape {y.shape}; with {name} it must be a vector")
    if matrix.shape != (y.size, sample_count):
        raise InputError(
            f"{name} has shape {matrix.shape}, but y has {y.size} values and shape is {shape}, "
            f"so it must be {y.size} x {sample_count}"
        )
    if is_column_major and sample_count in shape:
        shape = (sample_count,)  # MATLAB's size() of a vector is [N 1].
    elif is_column_major:
        matrix = matrix.reshape(-1, *shape[::-1]).transpose(0, 2, 1).reshape(-1, sample_count)
    return {"y": y.ravel(), "shape": np.array(shape), name: matrix}


def _validate_separable(arrays: Arrays, shape: tuple[int, ...], is_column_major: bool) -> Arrays:
    y_shape, x_shape = zip(arrays["left"].shape, arrays["right"].shape, strict=True)
    y = arrays["y"]
    if y.squeeze().shape == (math.prod(y_shape),):
        y = y.reshape(y_shape, order="F" if is_column_major else "C")
    if (y.shape, shape) != (y_shape, x_shape):
        raise InputError(
            f"y = left @ x @ right.T requires a y of {y_shape} and a shape of {x_shape}, "
            f"not {y.shape} and {shape}"
        )
    return {"y": y.ravel(), "shape": np.array(shape)}
