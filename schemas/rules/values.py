"""Rules that each row meets on its own: no nulls, ranges, lengths, the precision of energies."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.configs import COLUMNS, MAX_CONFORMERS, MAX_STEREOISOMERS, MOL_TYPES, SHARDS
from schemas.loading.rows import Lists, Mask, Rows, to_mask
from schemas.precision import precision_of
from schemas.rules.rule import Breach, Judgement, Rule

RANGES = {
    "n_conformers": (1, MAX_CONFORMERS),
    "offset": (0, 2**63 - 1),
    "shard": (0, SHARDS - 1),
    "frame_idx": (0, 2**31 - 1),
    "n_frames": (1, 2**63 - 1),
}
CHOICES = {"en_id": [str(index) for index in range(MAX_STEREOISOMERS)], "mol_type": list(MOL_TYPES)}
MAX_TORSION = 180.0


def is_among(rows: Rows, column: str, choices: Sequence[str]) -> Mask:
    return to_mask(pc.is_in(rows.column(column), pa.array(choices)))


def in_range(rows: Rows, column: str) -> Mask:
    low, high = RANGES[column]
    values = rows.integers(column)
    return rows.present(column) & (values >= low) & (values <= high)


def _no_null(rows: Rows, column: str) -> Judgement:
    what = "is null, or not a whole number" if column in RANGES else "is null"
    unusable = rows.unusable(column)
    return Judgement(
        ~rows.present(column) & ~unusable, lambda _: Breach("null", f"{column} {what}"), unusable
    )


def _within_range(rows: Rows, column: str) -> Judgement:
    low, high = RANGES[column]
    allowed = f"{low} or more" if high > 2**32 else f"{low} to {high}"
    return Judgement(
        rows.present(column) & ~in_range(rows, column),
        lambda row: Breach("out-of-range", f"{column} is {rows.value(column, row)}, but must be {allowed}"),
    )


def _among_choices(rows: Rows, column: str) -> Judgement:
    allowed = (
        "one of the ten rMD17 molecules" if column == "mol_type" else f"'0' to '{MAX_STEREOISOMERS - 1}'"
    )
    return Judgement(
        rows.present(column) & ~is_among(rows, column, CHOICES[column]),
        lambda row: Breach("unknown-value", f"{column} is {rows.value(column, row)!r:.80}, not {allowed}"),
    )


def _judge_items(lists: Lists, bad: Mask, column: str, code: str, expected: str) -> Judgement:
    """One breach a row, at its first bad item."""
    broken = np.zeros(len(lists.lengths), np.bool_)
    if bad.any():
        broken[lists.owners[bad]] = True

    def explain(row: int) -> Breach:
        start = lists.starts[row]
        first, *others = np.flatnonzero(bad[start : lists.starts[row + 1]]).tolist()
        value = lists.values[start + first].as_py()
        more = f" ({len(others):,} more in this row)" if others else ""
        return Breach(
            code, f"{column}[{first}] is {'null' if value is None else value}{expected}{more}", first
        )

    return Judgement(broken, explain)


def _no_null_item(rows: Rows, column: str) -> Judgement:
    lists = rows.lists(column)
    return _judge_items(lists, to_mask(lists.values.is_null()), column, "null", "")


def _finite_items(rows: Rows, column: str) -> Judgement:
    lists = rows.lists(column)
    return _judge_items(lists, to_mask(pc.invert(pc.is_finite(lists.values))), column, "not-finite", "")


def _torsions_within_range(rows: Rows) -> Judgement:
    lists = rows.lists("torsion_deg")
    bad = to_mask(pc.and_(pc.is_finite(lists.values), pc.greater(pc.abs(lists.values), MAX_TORSION)))
    return _judge_items(lists, bad, "torsion_deg", "out-of-range", ", outside [-180, 180]")


def _length_matches(rows: Rows, count: str, column: str) -> Judgement:
    known, lengths, stated = rows.present(count, column), rows.lists(column).lengths, rows.integers(count)
    return Judgement(
        known & (lengths != stated),
        lambda row: Breach("length-mismatch", f"{count} is {stated[row]}, but {column} holds {lengths[row]}"),
        ~known,
    )


def _energies_are_float64(rows: Rows) -> Judgement:
    starts, values = rows.lists("energies")
    energies = values.to_numpy(zero_copy_only=False)
    precisions = [precision_of(energies[starts[row] : starts[row + 1]]) for row in range(len(rows))]

    def explain(row: int) -> Breach:
        code = "float32-values" if precisions[row].is_float32 else "few-distinct"
        return Breach(code, f"the energies have lost precision: {precisions[row]}")

    return Judgement(
        np.array([precision.is_reduced for precision in precisions], np.bool_),
        explain,
        np.array([precision.count == 0 for precision in precisions], np.bool_),
    )


def value_rules() -> Iterator[Rule]:
    for config, columns in COLUMNS.items():
        for column, kind in columns.items():
            for name, applies, judge in (
                ("is not null", True, _no_null),
                ("is in range", column in RANGES, _within_range),
                ("is a known value", column in CHOICES, _among_choices),
                ("holds no null", kind.startswith("list"), _no_null_item),
                ("is finite", kind.startswith("list<float"), _finite_items),
            ):
                if applies:
                    yield Rule(
                        f"{config}.schema", f"{column} {name}", (column,), partial(judge, column=column)
                    )
    yield Rule("rotation.schema", "torsion_deg is in range", ("torsion_deg",), _torsions_within_range)
    for config, count, column in (
        ("chirality", "n_conformers", "mol_blocks"),
        ("rotation", "n_conformers", "mol_blocks"),
        ("rotation", "n_conformers", "torsion_deg"),
        ("traj_energies", "n_frames", "energies"),
    ):
        matches = partial(_length_matches, count=count, column=column)
        yield Rule(f"{config}.lengths", f"{count} is the length of {column}", (count, column), matches)
    yield Rule(
        "traj_energies.float64", "energies are float64", ("mol_type", "energies"), _energies_are_float64
    )
