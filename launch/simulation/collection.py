"""Merge the ranks' records of an epoch into its result. Only rank 0 imports this module."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from launch.errors import InputError
from launch.output.result import EpochResult, Table
from launch.simulation.accounting import EpochAccounting
from launch.simulation.distribution import RankInput
from launch.simulation.epoch import EpochStart, RankOutput, create_hop_log
from launch.simulation.evaluation import compute_mean
from launch.simulation.fit import check_divergence
from launch.simulation.plan import Plan
from protocol.messages import IDLE
from protocol.monitoring.traffic import TrafficCounter
from protocol.requests import Arrays
from protocol.runtime.epoch import (
    EpochRecord,
    compute_disagreement,
    find_partitions,
    merge_records,
)


def merge_ranks(
    rank_input: RankInput, start: EpochStart, outputs: Sequence[RankOutput]
) -> EpochResult:
    record = merge_records(output.record for output in outputs)
    errors = {node: value for output in outputs for node, value in output.iterate_errors.items()}
    fits = {node: value for output in outputs for node, value in output.fits.items()}
    results = dict(sorted(record.node_results.items()))
    check_divergence(rank_input, results, fits)
    accounting = EpochAccounting(rank_input.plan, start, record)
    epoch_result = EpochResult(
        arrays={
            node: result.arrays
            for node, result in results.items()
            if result.arrays and node not in rank_input.relays
        },
        states={
            node: _copy_state(result.state)
            for node, result in results.items()
            if result.state and result.arrays
        },
        nodes=[
            {
                "node": node,
                "stop_reason": str(result.stop_reason),
                "iterations": result.iterations,
                "compute_seconds": result.compute_seconds,
                "waiting_seconds": result.waiting_seconds,
                "has_signal": node not in rank_input.relays,
                "dropped_neighbours": result.dropped_neighbours,
                "holdout": fits[node].holdout if node in fits else None,
            }
            for node, result in results.items()
        ],
        history=_build_history(rank_input.epoch, record, errors),
        partitions=find_partitions(results) if rank_input.plan.has_rounds else [],
        traffic=record.traffic,
        radio=record.radio,
        spans=record.spans,
    )
    return accounting.complete_result(epoch_result)


def account_for_empty_epoch(plan: Plan, start: EpochStart) -> EpochResult:
    """No node has a signal, but time passes and batteries drain."""
    record = EpochRecord({}, [TrafficCounter(start.epoch), create_hop_log(plan.settings)])
    return EpochAccounting(plan, start, record).complete_result(EpochResult())


def _copy_state(state: Arrays) -> Arrays:
    """Return the arrays as a checkpoint restores them, so that a resumed run is identical."""
    arrays = {name: np.array(value, order="C") for name, value in state.items()}
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise InputError(f"the method's state {name!r} must be an array of numbers or strings")
    return arrays


def _build_history(
    epoch: int, record: EpochRecord, errors: Mapping[int, list[float | None]]
) -> Table:
    """Return a row for each iteration. Rounds and bytes count from the start of the epoch."""
    results = record.node_results
    longest = max(results.values(), key=lambda result: result.iterations)
    bytes_by_iteration: Counter[int] = Counter()
    for row in record.traffic:
        if row.kind != IDLE:
            bytes_by_iteration[min(max(row.iteration, 1), longest.iterations)] += row.bytes
    disagreement = dict(enumerate(compute_disagreement(results), 1))
    rounds = dict(enumerate(longest.rounds, 1))
    rows, total_bytes = [], 0
    for iteration in range(1, longest.iterations + 1):
        total_bytes += bytes_by_iteration[iteration]
        # A node that has stopped keeps its last error; one that has crashed has none.
        nmse = compute_mean(
            node_errors[min(iteration, len(node_errors)) - 1]
            for node, node_errors in sorted(errors.items())
            if iteration <= len(node_errors) or results[node].arrays
        )
        rows.append(
            {
                "epoch": epoch,
                "iteration": iteration,
                "nmse": nmse,
                "disagreement": disagreement.get(iteration),
                "rounds": rounds.get(iteration, 0),
                "bytes": total_bytes,
            }
        )
    return rows
