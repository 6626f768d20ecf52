"""Rules on the order of rows: running sums and unbroken runs."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from schemas.configs import MOL_TYPES
from schemas.loading.rows import Mask, Rows
from schemas.rules.rule import Breach, Judgement, Rule
from schemas.rules.values import in_range

Integers = NDArray[np.int64]
UNKNOWN = -1


class RunningSum(NamedTuple):
    broken: Mask
    unjudged: Mask
    expected: Integers
    carried: Integers
    """For a broken row, how many rows after it are off by the same amount."""


def running_sum(
    stated: Integers, steps: Integers, groups: Integers, known: Mask, follows: Mask
) -> RunningSum:
    """Compare `stated` with the sum of the earlier `steps` of its group.

    One lost or miscounted row shifts every later value. That is one fault, so a row that is off by
    just as much as the one before it is not broken again. After rows that are missing or not `known`,
    the sum resumes from the first stated value, and that row goes unjudged.
    """
    size = len(stated)
    result = RunningSum(np.zeros(size, np.bool_), ~known, np.zeros(size, np.int64), np.zeros(size, np.int64))
    after_gap = ~follows
    after_gap[1:] |= ~known[:-1]
    gaps_so_far = np.cumsum(after_gap)
    for group in np.unique(groups[known]):
        members = np.flatnonzero(known & (groups == group))
        sums = np.cumsum(steps[members]) - steps[members]
        resumes = np.concatenate([after_gap[members[:1]], np.diff(gaps_so_far[members]) > 0])
        anchor = np.maximum.accumulate(np.where(resumes, np.arange(len(members)), UNKNOWN))
        expected = sums + np.where(anchor == UNKNOWN, 0, (stated[members] - sums)[anchor])
        shift = stated[members] - expected
        changes = np.flatnonzero(np.diff(shift, prepend=0))
        lasts = np.diff(changes, append=len(members))
        # Back at an earlier shift after one stray value: that value was the fault, not this row.
        settled = np.concatenate([[0, 0], shift[changes]])[: len(changes)]
        recovers = (shift[changes] == settled) & (np.concatenate([[0], lasts[:-1]])[: len(changes)] == 1)
        breaks = (shift[changes] != 0) & ~(recovers & (lasts > 1))
        result.broken[members[changes[breaks]]] = True
        result.carried[members[changes]] = lasts - 1
        result.unjudged[members[resumes]] = True
        result.expected[members] = expected
    return result


def _carried(count: int) -> str:
    return f"; the next {count:,} {'row is' if count == 1 else 'rows are'} off by as much" if count else ""


def _shards(rows: Rows) -> Integers:
    return np.where(in_range(rows, "shard"), rows.integers("shard"), UNKNOWN)


def _molecules(rows: Rows) -> Integers:
    numbers = pc.index_in(rows.column("mol_type"), pa.array(MOL_TYPES))
    return np.asarray(numbers.fill_null(UNKNOWN).to_numpy(), np.int64)


def _offsets(rows: Rows) -> Judgement:
    sharded = rows.config == "rotation"
    offsets, counts = rows.integers("offset"), rows.integers("n_conformers")
    groups = _shards(rows) if sharded else np.zeros(len(rows), np.int64)
    known = rows.present("offset", "n_conformers") & (groups != UNKNOWN)
    sums = running_sum(offsets, counts, groups, known, rows.follows)

    def explain(row: int) -> Breach:
        earlier = f"earlier rows of shard {groups[row]}" if sharded else "earlier rows"
        message = f"offset is {offsets[row]}, but {earlier} hold {sums.expected[row]} conformers"
        starts_shard = row > 0 and groups[row] != groups[row - 1]
        if starts_shard and offsets[row] == offsets[row - 1] + counts[row - 1]:
            return Breach(
                "global-offsets", f"{message}: the offsets run through the config, not from 0 in each shard"
            )
        return Breach("not-running-sum", message + _carried(sums.carried[row]))

    return Judgement(sums.broken, explain, sums.unjudged)


def _frame_indices(rows: Rows) -> Judgement:
    indices, groups = rows.integers("frame_idx"), _molecules(rows)
    known = rows.present("frame_idx") & (groups != UNKNOWN)
    sums = running_sum(indices, np.ones(len(rows), np.int64), groups, known, rows.follows)

    def explain(row: int) -> Breach:
        message = (
            f"frame_idx is {indices[row]}, but this is frame {sums.expected[row]} of {MOL_TYPES[groups[row]]}"
        )
        return Breach("out-of-order", message + _carried(sums.carried[row]))

    return Judgement(sums.broken, explain, sums.unjudged)


def _one_run_each(rows: Rows, column: str) -> Judgement:
    groups = _shards(rows) if column == "shard" else _molecules(rows)
    known = np.flatnonzero(groups != UNKNOWN)
    broken, previous = np.zeros(len(rows), np.bool_), np.zeros(len(rows), np.int64)
    for group in np.unique(groups[known]):
        positions = np.flatnonzero(groups[known] == group)
        jumps = np.flatnonzero(np.diff(positions) > 1)
        resumed = known[positions[jumps + 1]]
        broken[resumed], previous[resumed] = True, known[positions[jumps]]

    def explain(row: int) -> Breach:
        value, last = rows.value(column, row), rows.place(previous[row]).name
        return Breach("split-run", f"{column} {value} starts again here, though its run ended at {last}")

    return Judgement(broken, explain, groups == UNKNOWN)


def order_rules() -> Iterator[Rule]:
    whole = partial(Rule, across_rows=True)
    counted = ("offset", "n_conformers")
    yield whole("chirality.offsets", "offset is the running sum", counted, _offsets)
    yield whole(
        "rotation.shards", "each shard is one run", ("shard",), partial(_one_run_each, column="shard")
    )
    yield whole("rotation.offsets", "offset is the running sum in its shard", (*counted, "shard"), _offsets)
    one_block = partial(_one_run_each, column="mol_type")
    yield whole("traj_frames.order", "each molecule is one run", ("mol_type",), one_block)
    yield whole("traj_frames.order", "frame_idx counts from 0", ("frame_idx", "mol_type"), _frame_indices)
