"""`doctor`, on set-ups that work and that are broken."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from launch.cluster import diagnostics


def test_this_environment_passes(launch, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    _, out, _ = launch("doctor")
    passed = [line.split()[1] for line in out.splitlines() if line.startswith("ok")]
    assert {"library", "launcher", "match", "BLAS"} <= set(passed), out


def test_a_mismatched_launcher_is_detected(launch, tmp_path):
    (foreign := tmp_path / "mpirun").write_text(
        '#!/bin/sh\n[ "$1" = -n ] && shift 2 && "$@" && "$@"'
    )
    foreign.chmod(0o755)
    status, out, _ = launch("doctor", "--launcher", foreign)
    assert status == 1
    assert "separate jobs of size 1" in out
    assert "MPI4PY_LIBMPI" in out


def test_a_missing_library_and_launcher_have_hints(launch, monkeypatch, tmp_path):
    monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path / "libmpi.so"))
    monkeypatch.setenv("PATH", str(tmp_path))
    status, out, _ = launch("doctor")
    assert status == 1
    assert "none loads" in out
    assert "there is no mpirun" in out


@pytest.mark.skipif(not diagnostics.SHARED_MEMORY.exists(), reason="there is no /dev/shm")
@pytest.mark.parametrize(
    ("total", "free", "switched", "has_hint"),
    [(64e6, 64e6, True, False), (8e9, 64e6, False, True), (8e9, 8e9, False, False)],
)
def test_low_shared_memory_is_avoided_or_reported(monkeypatch, total, free, switched, has_hint):
    file_system = SimpleNamespace(f_frsize=1, f_blocks=total, f_bfree=free, f_bavail=free)
    monkeypatch.setattr(os, "statvfs", lambda _: file_system)
    _, message, hint = diagnostics.check_shared_memory()
    assert ("ofi" in message, "ofi" in hint) == (switched, has_hint)
