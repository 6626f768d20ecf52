"""The computations behind the models' rules: on single values, on lists, and on the order of rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.validation.columns import Columns, Integers, Lists, Mask, to_mask
from schemas.validation.rule import FOLLOWS, Answer, Broken
from threedcs_common.memory import release_unused_memory

DUPLICATE = {"duplicate": "A row was appended twice, or two rows were given one name."}
LENGTH_MISMATCH = {"length-mismatch": "A list was filtered or extended, and its count was not updated."}
UNKNOWN = -1
"""The group number of a row whose grouping value is null or not allowed."""
NOT_RUNNING_SUM = {
    "not-running-sum": "Rows were dropped, added or reordered after the offsets were computed."
}
SPLIT_RUN = {"split-run": "Rows were shuffled or sorted, or files were joined in another order."}


def first_occurrences(values: pa.Array) -> Integers:
    """Return, for each value, the index of the first equal value. A null is equal only to itself."""
    first = pc.index_in(values, values, skip_nulls=True).fill_null(-1).to_numpy()
    release_unused_memory()  # The hash table that this took is the peak of an audit's memory.
    return np.where(first < 0, np.arange(len(values)), first)


def unique(rows: Columns, column: str) -> Answer:
    """Check that no value is repeated. Unlike pandera's `unique=True`, this blames only the later rows."""
    first = first_occurrences(rows.column(column))
    repeats = Broken(first != np.arange(len(rows)), "duplicate", "{column} {value!r:.120} is also in {other}")
    repeating = np.flatnonzero(repeats.rows)
    by_value = repeating[np.argsort(first[repeating], kind="stable")]
    earlier_repeats = np.zeros(len(rows), np.int64)
    earlier_repeats[by_value] = np.arange(len(by_value)) - np.searchsorted(first[by_value], first[by_value])
    return Answer(repeats, unknown=~rows.present(column), extent=[earlier_repeats], other=first)


def as_long_as(rows: Columns, column: str, count: str, *, nullable: bool = False) -> Answer:
    """Check that each list in `column` has as many items as `count` states, unless it may be null and is."""
    known, lengths, stated = rows.present(count, column), rows.lists(column).lengths, rows.integers(count)
    message = f"{count} is {{stated}}, but {{column}} holds {{value}}"
    wrong = Broken(known & (lengths != stated), "length-mismatch", message)
    return Answer(wrong, unknown=~rows.present(count) if nullable else ~known, value=lengths, stated=stated)


def _bad_values(values: pa.Array, is_bad: Callable[[pa.Array], pa.Array]) -> Mask:
    """Return a mask of the values that are bad. A list is bad if it holds a bad value at any depth."""
    if not pa.types.is_list(values.type):
        return to_mask(is_bad(values))
    inner = Lists.of(values)
    marked = to_mask(values.is_null()).copy() if is_bad is pc.is_null else np.zeros(len(values), np.bool_)
    marked[inner.owners[_bad_values(inner.values, is_bad)]] = True
    return marked


def no_item(
    rows: Columns, column: str, is_bad: Callable[[pa.Array], pa.Array], code: str, text: str
) -> Answer:
    """Check that no value or list item in the column is bad, and report the first bad item of each row.

    `text` completes the message by saying what is wrong with that `{value}`.
    """
    lists = rows.lists(column)
    bad = np.flatnonzero(_bad_values(lists.values, is_bad))
    owners, first, counts = np.unique(
        lists.owners[bad] if len(bad) else bad, return_index=True, return_counts=True
    )
    at, more = np.full((2, len(rows)), -1)
    at[owners], more[owners] = bad[first], counts - 1
    value = lists.values.take(pa.array(at, mask=at < 0))
    if not pa.types.is_list(rows.table[column].type):
        return Answer(Broken(at >= 0, code, f"{{column}} {text}"), value=value)
    return Answer(
        Broken(more > 0, code, f"{{column}}[{{item}}] {text} ({{more:,}} more in this row)"),
        Broken(more == 0, code, f"{{column}}[{{item}}] {text}"),
        value=value,
        item=at - lists.starts[:-1],
        more=more,
    )


def is_not_finite(values: pa.Array) -> pa.Array:
    return pc.invert(pc.is_finite(values))


def outside(low: float, high: float) -> Callable[[pa.Array], pa.Array]:
    """Return a test for finite numbers outside these bounds. NaN and infinities have a rule of their own."""

    def is_outside(values: pa.Array) -> pa.Array:
        numbers = values.cast(pa.float64(), safe=False)
        return pc.and_(pc.is_finite(numbers), pc.or_(pc.less(numbers, low), pc.greater(numbers, high)))

    return is_outside


class RunningSum(NamedTuple):
    """The comparison of a column with its expected running sum. Each array has a value for every row."""

    broken: Mask
    unknown: Mask
    expected: Integers
    carried: Integers
    """For a broken row, the number of following rows that are off by the same amount."""
    stated: Integers


def running_sum(
    rows: Columns, column: str, step: str | None, groups: Integers | None = None, *, from_zero: bool = True
) -> RunningSum:
    """Compare a column with the sum of `step` over the earlier rows of the same group.

    Without `step`, each row adds 1. A single lost or miscounted row shifts every later value. That is one
    fault, so a row that is off by the same amount as the one before it is not reported again. After rows that
    are missing or null, the sum resumes from the next stated value, and that row counts as unknown.
    """
    size, stated = len(rows), rows.integers(column)
    steps = rows.integers(step) if step else np.ones(size, np.int64)
    groups = np.zeros(size, np.int64) if groups is None else groups
    known = rows.present(column, step or column) & (groups != UNKNOWN)
    result = RunningSum(
        np.zeros(size, np.bool_), ~known, np.zeros(size, np.int64), np.zeros(size, np.int64), stated
    )
    # A table without the FOLLOWS column is a whole config, and so has no gap.
    after_gap = (
        ~to_mask(rows.column(FOLLOWS)) if FOLLOWS in rows.table.schema.names else np.zeros(size, np.bool_)
    )
    after_gap[1:] |= ~known[:-1]
    gaps_so_far = np.cumsum(after_gap)
    for group in np.unique(groups[known]):
        members = np.flatnonzero(known & (groups == group))
        sums = np.cumsum(steps[members]) - steps[members]
        resumes = np.concatenate([after_gap[members[:1]], np.diff(gaps_so_far[members]) > 0])
        if not from_zero:
            sums += stated[members[0]]
        anchor = np.maximum.accumulate(np.where(resumes, np.arange(len(members)), UNKNOWN))
        expected = sums + np.where(anchor == UNKNOWN, 0, (stated[members] - sums)[anchor])
        shift = stated[members] - expected
        changes, run_lengths, breaks = _changes_of_shift(shift)
        result.broken[members[changes[breaks]]] = True
        result.carried[members[changes]] = run_lengths - 1
        result.unknown[members[resumes]] = True
        result.expected[members] = expected
    return result


def _changes_of_shift(shift: Integers) -> tuple[Integers, Integers, Mask]:
    """Return where the error of a running sum changes, how long each error lasts, and which are faults."""
    changes = np.flatnonzero(np.diff(shift, prepend=0))
    run_lengths = np.diff(changes, append=len(shift))
    # If the shift returns to what it was before a single stray value, only that value was at fault.
    shift_two_runs_ago = np.concatenate([[0, 0], shift[changes]])[: len(changes)]
    follows_a_stray = np.concatenate([[0], run_lengths[:-1]])[: len(changes)] == 1
    recovers = (shift[changes] == shift_two_runs_ago) & follows_a_stray & (run_lengths > 1)
    return changes, run_lengths, (shift[changes] != 0) & ~recovers


def sum_answer(sums: RunningSum, code: str, message: str, *special: Broken, **evidence: Any) -> Answer:
    """Turn a running sum into a rule's answer. The `message` may use `{expected}`.

    The `special` breaches have more precise causes, and take precedence for the rows that they cover.
    """
    return Answer(
        *special,
        Broken(
            sums.broken & (sums.carried > 1), code, message + "; the next {carried:,} rows are off by as much"
        ),
        Broken(sums.broken & (sums.carried == 1), code, message + "; the next row is off by as much"),
        Broken(sums.broken, code, message),
        unknown=sums.unknown,
        extent=[sums.stated - sums.expected, sums.carried],
        expected=sums.expected,
        carried=sums.carried,
        **evidence,
    )


def offsets_in_shards(rows: Columns, shards: Integers, *, from_zero: bool = True) -> Answer:
    """Check that `offset` is the running sum of `n_conformers` within each shard."""
    sums = running_sum(rows, "offset", "n_conformers", shards, from_zero=from_zero)
    offsets, runs_on = rows.integers("offset"), np.zeros(len(rows), np.bool_)
    runs_on[1:] = (shards[1:] != shards[:-1]) & (
        offsets[1:] == (offsets + rows.integers("n_conformers"))[:-1]
    )
    message = "offset is {value}, but earlier rows of shard {shard} hold {expected} conformers"
    cause = ": the offsets run through the config, not from 0 in each shard"
    is_global = Broken(sums.broken & runs_on, "global-offsets", message + cause)
    return sum_answer(sums, "not-running-sum", message, is_global, shard=rows.column("shard"))


def one_run_each(groups: Integers) -> Answer:
    """Check that the rows of each group are consecutive. A group is reported where it starts again."""
    known = np.flatnonzero(groups != UNKNOWN)
    broken = np.zeros(len(groups), np.bool_)
    previous, run_lengths = np.zeros((2, len(groups)), np.int64)
    for group in np.unique(groups[known]):
        positions = np.flatnonzero(groups[known] == group)
        jumps = np.flatnonzero(np.diff(positions) > 1)
        resumed = known[positions[jumps + 1]]
        broken[resumed], previous[resumed] = True, known[positions[jumps]]
        run_lengths[resumed] = np.diff(jumps + 1, append=len(positions))
    message = "{column} {value} starts again here, though its run ended at {other}"
    return Answer(
        Broken(broken, "split-run", message), unknown=groups == UNKNOWN, extent=[run_lengths], other=previous
    )
