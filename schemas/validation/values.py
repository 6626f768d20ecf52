"""The computations behind the models' rules on single values and on lists."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.validation.columns import Columns, Integers, Lists, Mask, to_mask
from schemas.validation.rule import Answer, Broken

DUPLICATE = {"duplicate": "A row was appended twice, or two rows were given one name."}
LENGTH_MISMATCH = {"length-mismatch": "A list was filtered or extended, and its count was not updated."}


def first_occurrences(values: pa.Array) -> Integers:
    """Return, for each value, the index of the first equal value. A null is equal only to itself."""
    first = pc.index_in(values, values, skip_nulls=True).fill_null(-1).to_numpy()
    # Arrow would keep the memory of its hash table, which NumPy cannot use. That sets an audit's peak.
    pa.default_memory_pool().release_unused()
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
