"""The grammars of row keys. Each pattern means the same to Python's `re` and to Arrow's RE2."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

ACHIRAL = "achiral"
_CENTRE = r"A[0-9]{1,9}:[RS]"
_INDEX = r"::en(?P<en_id>[0-9]+)"
CHIRALITY_KEY = rf"(?P<mol_id>CHEMBL[0-9]+){_INDEX}_(?P<stereo>{ACHIRAL}|{_CENTRE}(?:;{_CENTRE})*)"
_FRAGMENT = r"[0-9]+-R[0-9]+B[0-9]+G[0-9]+"
ROTATION_KEY = rf"{_FRAGMENT}_{_FRAGMENT}_[0-9]+_[0-9]+"
"""This pattern was inferred from real keys, because the dataset card gives one example and no grammar."""


class ChiralityKey(NamedTuple):
    mol_id: str
    en_id: str
    centres: tuple[tuple[int, str], ...]
    """The atom index and R/S label of each centre, in the key's order. It is empty for `achiral`."""

    @property
    def repeated_atom(self) -> int | None:
        atoms = Counter(atom for atom, _ in self.centres)
        return next((atom for atom, count in atoms.items() if count > 1), None)


def parse_chirality_key(key: str | None) -> ChiralityKey | None:
    match = re.fullmatch(CHIRALITY_KEY, key or "")
    if match is None:
        return None
    centres = tuple((int(atom), label) for atom, label in re.findall(r"A([0-9]+):([RS])", match["stereo"]))
    return ChiralityKey(match["mol_id"], match["en_id"], centres)


def parent_and_index(key: str) -> tuple[str, str] | None:
    """Return the `mol_id` and `en_id` in a key, or None if it has none.

    Scoring needs no more than these, so a caller's own molecules need no ChEMBL id and no R/S labels.
    """
    match = re.fullmatch(rf"(?P<mol_id>.+){_INDEX}(?:_.*)?", key)
    return match and (match["mol_id"], match["en_id"])


def chirality_key(mol_id: str, en_id: int | str, centres: Mapping[int, str]) -> str:
    stereo = ";".join(f"A{atom}:{label}" for atom, label in sorted(centres.items()))
    return f"{mol_id}::en{en_id}_{stereo or ACHIRAL}"
