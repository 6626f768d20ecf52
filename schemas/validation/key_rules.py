"""The computations behind the models' rules on keys."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.keys import ROTATION_KEY, parse_chirality_key
from schemas.validation.columns import Columns, Mask, to_mask
from schemas.validation.rule import Answer, Broken
from schemas.validation.values import first_occurrences


def chirality_grammar(rows: Columns) -> Answer:
    """Check that each key parses, agrees with `mol_id` and `en_id`, and lists no atom twice.

    A row with several of these faults is reported once, for the first of them.
    """
    keys = [parse_chirality_key(key) for key in rows.column("key").to_pylist()]
    repeated_atoms = pa.array([key and key.repeated_atom for key in keys], pa.int64())
    malformed = rows.present("key") & np.array([key is None for key in keys], np.bool_)
    message = "key {value!r:.120} is not like CHEMBL1::en0_A5:S;A7:R or CHEMBL1::en0_achiral"
    breaches, evidence = [Broken(malformed, "malformed", message)], {"atom": repeated_atoms}
    for name in ("mol_id", "en_id"):
        inside = pa.array([key and getattr(key, name) for key in keys], pa.string())
        message = f"{name} is {{{name}!r:.80}}, but the key says {{key_{name}!r:.80}}"
        breaches.append(Broken(to_mask(pc.not_equal(inside, rows.column(name))), "disagrees", message))
        evidence |= {name: rows.column(name), f"key_{name}": inside}
    breaches.append(
        Broken(to_mask(repeated_atoms.is_valid()), "repeated-atom", "the key lists atom {atom} twice")
    )
    return Answer(*breaches, unknown=~rows.present("key", "mol_id", "en_id"), **evidence)


def unique_stereoisomers(rows: Columns) -> Answer:
    """Check that no two rows have the same `mol_id` and `en_id`."""
    first = first_occurrences(pc.binary_join_element_wise(rows.column("mol_id"), rows.column("en_id"), "\0"))
    index = np.arange(len(rows))
    # A row that repeats a whole key is reported for that, and needs no second finding.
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
    """Check that each key has the form of the published ones. Blank keys are left to another rule."""
    unusual = to_mask(pc.invert(pc.match_substring_regex(keys, f"^(?:{ROTATION_KEY})$")))
    message = "the key is not shaped like the published ones, such as 0-R0B0G12_16-R10B3G0_1_23"
    return Answer(Broken(unusual & ~is_blank(keys) if unusual.any() else unusual, "unusual", message))
