"""Helpers that several test directories share."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from node.methods import BUILT_IN_METHODS
from node.observation import Observation
from node.sensing import BUILT_IN_SENSING
from node.sensing.random_matrices import draw_sensing
from protocol.runtime.centralized import run_centralized
from protocol.runtime.job import EpochJob


def load_built_in_method(name):
    return resolve_name(BUILT_IN_METHODS[name])


def load_sensing(name):
    return resolve_name(BUILT_IN_SENSING[name])


def measure_signals(signals, rate, snr=40.0, family="gaussian", seed=0, **fields):
    """Measure each signal with its own matrix and noise."""
    rng = np.random.default_rng(seed)
    observations = []
    for node, signal in enumerate(signals):
        sensing = draw_sensing(load_sensing(family), rate, np.ones(signal.shape, bool), rng)
        y = sensing.forward(signal)
        y = y + np.std(signal) / rate**0.5 * 10 ** (-snr / 20) * rng.standard_normal(y.shape)
        observations.append(Observation(y, sensing, node, seed=node, **fields))
    return observations


def run_method(method, observations, isolated=False, max_iterations=None, **params):
    """Return each node's `NodeResult`, with exact averages or in isolation."""
    observations = [replace(each, tolerance=method.tolerance) for each in observations]
    job = EpochJob(
        measurements={node: {} for node in range(len(observations))},
        create_program=lambda node, _: method(observations[node], **params),
        tolerance=method.tolerance,
        max_iterations=max_iterations or method.max_iterations,
    )
    groups = [{node: {}} for node in job.measurements] if isolated else [job.measurements]
    return [result for group in groups for result in run_centralized(job, group).values()]


def compute_nmse(signals, results):
    errors = [
        np.linalg.norm(result.arrays["estimate"] - signal) / np.linalg.norm(signal)
        for signal, result in zip(signals, results, strict=True)
    ]
    return float(np.mean(errors))


def run_mpi(ranks, *arguments, cwd, timeout=120, env=None):
    """Run Python on several ranks, with the launcher that belongs to this environment."""
    launcher = shutil.which("mpirun", path=Path(sys.executable).parent) or "mpirun"
    command = [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout
    )


def read_manual_blocks(page, language):
    """Return the fenced blocks of one language in a page of the manual."""
    text = (Path(__file__).parent.parent / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
