"""What the rules on keys compute."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.keys import ROTATION_KEY, parse_chirality_key
from schemas.validation.columns import Columns, Mask, to_mask
from schemas.validation.rule import Answer, Broken
from schemas.validation.values import first_occurrences


def chirality_grammar(rows: Columns) -> Answer:
    """A row is reported once, in the first of these ways."""
    keys = [parse_chirality_key(key) for key in rows.column("key").to_pylist()]
    twice = pa.array([key and key.repeated_atom for key in keys], pa.int64())
    malformed = rows.present("key") & np.array([key is None for key in keys], np.bool_)
    message = "key {value!r:.120} is not like CHEMBL1::en0_A5:S;A7:R or CHEMBL1::en0_achiral"
    ways, evidence = [Broken(malformed, "malformed", message)], {"atom": twice}
    for name in ("mol_id", "en_id"):
        inside = pa.array([key and getattr(key, name) for key in keys], pa.string())
        message = f"{name} is {{{name}!r:.80}}, but the key says {{key_{name}!r:.80}}"
        ways.append(Broken(to_mask(pc.not_equal(inside, rows.column(name))), "disagrees", message))
        evidence |= {name: rows.column(name), f"key_{name}": inside}
    ways.append(Broken(to_mask(twice.is_valid()), "repeated-atom", "the key lists atom {atom} twice"))
    return Answer(*ways, unknown=~rows.present("key", "mol_id", "en_id"), **evidence)


def unique_stereoisomers(rows: Columns) -> Answer:
    first = first_occurrences(pc.binary_join_element_wise(rows.column("mol_id"), rows.column("en_id"), "\0"))
    index = np.arange(len(rows))
    # A repeated key already says that its pair is repeated.
    repeats = (first != index) & (first_occurrences(rows.column("key")) == index)
    return Answer(
        Broken(
            repeats, "duplicate-pair", "mol_id {mol_id!r:.80} and en_id {value!r:.80} are also in {other}"
        ),
        unknown=~rows.present("mol_id", "en_id"),
        mol_id=rows.column("mol_id"),
        other=first,
    )


def is_blank(keys: pa.Array) -> Mask:
    return to_mask(pc.equal(pc.utf8_trim_whitespace(keys), ""))


def rotation_grammar(keys: pa.Array) -> Answer:
    unusual = to_mask(pc.invert(pc.match_substring_regex(keys, f"^(?:{ROTATION_KEY})$")))
    message = "the key is not shaped like the published ones, such as 0-R0B0G12_16-R10B3G0_1_23"
    return Answer(Broken(unusual & ~is_blank(keys) if unusual.any() else unusual, "unusual", message))
