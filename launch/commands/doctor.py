"""Check the MPI library, its launcher, BLAS threads and shared memory, and suggest fixes."""

import argparse
import sys
from types import SimpleNamespace

from launch.cluster import diagnostics
from launch.cluster.diagnostics import DiagnosticResult
from launch.errors import RunError, run_on_root
from launch.formatting import format_count
from protocol.transport.communicator import Communicator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--launcher", default="mpirun", help="to test, as in 'srun --mpi=pmi2' (default: mpirun)"
    )


def main(arguments: SimpleNamespace, communicator: Communicator) -> int:
    run_on_root(communicator, lambda: _run_checks(arguments.launcher, communicator.size))
    return 0


def _run_checks(launcher: str, rank_count: int) -> None:
    results = [DiagnosticResult("Python", sys.executable), diagnostics.check_library()]
    if rank_count > 1:
        results.append(DiagnosticResult("match", f"these {rank_count} processes are one job"))
    else:
        results.append(diagnostics.check_launcher(launcher))
        if not any(result.hint for result in results):
            results.append(diagnostics.check_compatibility(launcher))
    results += [diagnostics.check_blas_threads(), diagnostics.check_shared_memory()]
    for check, message, hint in results:
        print(f"{'PROBLEM' if hint else 'ok':9}{check:10}{message}", flush=True)
        if hint:
            print(f"{'':9}{'hint':10}{hint}", flush=True)
    if problem_count := sum(bool(result.hint) for result in results):
        raise RunError(f"found {format_count(problem_count, 'problem')}")
