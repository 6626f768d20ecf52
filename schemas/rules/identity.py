"""Rules on what names a row: key grammars and uniqueness."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from schemas.keys import ROTATION_KEY, parse_chirality_key
from schemas.loading.rows import Mask, Rows, to_mask
from schemas.rules.rule import Breach, Judgement, Rule


def first_occurrences(values: pa.Array) -> NDArray[np.int64]:
    """Per value, the index of the first equal one. A null equals nothing."""
    first = pc.index_in(values, values, skip_nulls=True).fill_null(-1).to_numpy()
    return np.where(first < 0, np.arange(len(values)), first)


def _is_blank(rows: Rows) -> Mask:
    return to_mask(pc.equal(pc.utf8_trim_whitespace(rows.column("key")), ""))


def _unique(rows: Rows, column: str, code: str) -> Judgement:
    first = first_occurrences(rows.column(column))

    def explain(row: int) -> Breach:
        return Breach(
            code, f"{column} {rows.value(column, row)!r:.120} is also in {rows.place(first[row]).name}"
        )

    return Judgement(first != np.arange(len(rows)), explain, ~rows.present(column))


def _unique_pair(rows: Rows) -> Judgement:
    first = first_occurrences(pc.binary_join_element_wise(rows.column("mol_id"), rows.column("en_id"), "\0"))
    index = np.arange(len(rows))

    def explain(row: int) -> Breach:
        pair = f"mol_id {rows.value('mol_id', row)!r:.80} and en_id {rows.value('en_id', row)!r:.80}"
        return Breach("duplicate-pair", f"{pair} are also in {rows.place(first[row]).name}")

    # A repeated key already says that its pair is repeated.
    broken = (first != index) & (first_occurrences(rows.column("key")) == index)
    return Judgement(broken, explain, ~rows.present("mol_id", "en_id"))


def _chirality_key_breach(key: str | None, mol_id: str | None, en_id: str | None) -> Breach | None:
    if key is None:
        return None
    parsed = parse_chirality_key(key)
    if parsed is None:
        return Breach(
            "malformed", f"key {key!r:.120} is not like CHEMBL1::en0_A5:S;A7:R or CHEMBL1::en0_achiral"
        )
    for column, inside, beside in (("mol_id", parsed.mol_id, mol_id), ("en_id", parsed.en_id, en_id)):
        if beside is not None and inside != beside:
            return Breach("disagrees", f"{column} is {beside!r:.80}, but the key says {inside!r:.80}")
    seen = set()
    for atom, _ in parsed.centres:
        if atom in seen:
            return Breach("repeated-atom", f"the key lists atom {atom} twice")
        seen.add(atom)
    return None


def _chirality_keys(rows: Rows) -> Judgement:
    columns = (rows.column(name).to_pylist() for name in ("key", "mol_id", "en_id"))
    found = {row: breach for row, breach in enumerate(map(_chirality_key_breach, *columns)) if breach}
    broken = np.zeros(len(rows), np.bool_)
    broken[list(found)] = True
    return Judgement(broken, found.__getitem__, ~rows.present("key", "mol_id", "en_id"))


def _not_blank(rows: Rows) -> Judgement:
    return Judgement(_is_blank(rows), lambda _: Breach("blank", "the key is blank"))


def _usual_shape(rows: Rows) -> Judgement:
    unusual = to_mask(pc.invert(pc.match_substring_regex(rows.column("key"), f"^(?:{ROTATION_KEY})$")))
    message = "the key is not shaped like the published ones, such as 0-R0B0G12_16-R10B3G0_1_23"
    return Judgement(
        unusual & ~_is_blank(rows) if unusual.any() else unusual, lambda _: Breach("unusual", message)
    )


def identity_rules() -> Iterator[Rule]:
    whole = partial(Rule, across_rows=True)
    unique_key = partial(_unique, column="key", code="duplicate")
    names = ("key", "mol_id", "en_id")
    yield whole("chirality.key", "key is well-formed and agrees with its columns", names, _chirality_keys)
    yield whole("chirality.key", "key is unique", ("key",), unique_key)
    yield whole("chirality.key", "mol_id and en_id are unique together", names, _unique_pair)
    yield whole("rotation.key", "key is not blank", ("key",), _not_blank)
    yield whole("rotation.key", "key is unique", ("key",), unique_key)
    yield whole("rotation.key", "key has the usual shape", ("key",), _usual_shape, advisory=True)
    unique_molecule = partial(_unique, column="mol_type", code="duplicate")
    yield whole("traj_energies.lengths", "mol_type is unique", ("mol_type",), unique_molecule)
