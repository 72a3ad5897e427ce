"""Measure a scene or an input, and write a measurements directory that any tool can read."""

import argparse
from contextlib import ExitStack
from types import SimpleNamespace

from launch.commands.arguments import add_run_options, get_provided_options
from launch.errors import run_on_root
from launch.formatting import format_count
from launch.options import get_options
from launch.settings import MethodSettings, make_settings
from protocol.radio import Mote, Radio, TschSettings
from protocol.settings import NetworkSettings
from protocol.transport.communicator import Communicator

TRUTH_FILE = "truth.npz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # The graph assigns blocks to nodes, and the basis defines a sparse scene, so both apply.
    sections = NetworkSettings, MethodSettings, TschSettings, Radio, Mote
    unused = {name for section in sections for name in get_options(section)} - {"basis", "levels"}
    add_run_options(parser, skip=unused | {"measurements", "truth", "holdout"})


def main(arguments: SimpleNamespace, communicator: Communicator) -> int:
    run_on_root(communicator, lambda: _write_directory(arguments))
    return 0


def _write_directory(arguments: SimpleNamespace) -> None:
    from launch.output.measurement_writers import write_measurements, write_truth
    from launch.output.run_directory import claim_directory
    from launch.simulation.distribution import distribute_epoch
    from launch.simulation.plan import make_plan

    plan, inputs = make_plan(make_settings(get_provided_options(arguments)), Communicator()), []
    print(plan.source.description, flush=True)
    with ExitStack() as cleanup:
        for epoch in range(plan.epochs):
            rank_input = distribute_epoch(plan, epoch, Communicator())
            if epoch == 0:  # After the first epoch's validation: bad input leaves no files.
                directory = cleanup.enter_context(claim_directory(arguments.out, "measurements"))
            inputs.append(rank_input.node_inputs)
            for node in range(plan.network.size):
                arrays = None
                if operator := rank_input.operators.get(node):
                    arrays = (
                        rank_input.measurements[node].materialise_operator(operator).to_arrays()
                    )
                write_measurements(directory, epoch, plan.epochs, node, arrays)
        write_truth(directory / TRUTH_FILE, inputs, plan.network.size)
    basis = f" --basis {plan.settings.method.basis}" if plan.settings.method.basis else ""
    print(
        f"Measured by {format_count(plan.network.size, 'node')} in "
        f"{format_count(plan.epochs, 'epoch')}. Recover with:\n"
        f"  python -m launch --measurements {directory} --truth {directory / TRUTH_FILE}{basis}"
    )
