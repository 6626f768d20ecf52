"""Choose the keys that `repair --rekey` writes."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import permutations

from rdkit import Chem, rdBase

from checks.engine.finding_log import read_failures
from checks.repairing.edits import Edits
from checks.repairing.findings import FailuresFile
from schemas.errors import CannotRun
from schemas.keys import parse_chirality_key
from schemas.loading.parts import decodable_rows
from schemas.loading.rows import Rows
from schemas.sources.source import ConfigFiles


def expected_keys(failures: FailuresFile, edits: Edits) -> dict[tuple[str, int], str]:
    """Return the key that each row's coordinates call for, by config and row."""
    keys: dict[tuple[str, int], str] = {}
    for check, found in read_failures(failures.path):
        if found.expected_key and not found.waiver and (place := failures.row_of(found)):
            failures.rely_on(check, found, *place)
            old, new = parse_chirality_key(found.key), parse_chirality_key(found.expected_key)
            if not old or not new or (old.mol_id, old.en_id) != (new.mol_id, new.en_id):
                raise CannotRun(
                    f"{failures.path}: {found.expected_key!r:.120} cannot replace {found.key!r:.120}"
                )
            keys[place] = found.expected_key
    if not keys:
        raise CannotRun(
            f"{failures.path} has no finding with an expected_key; `audit --failures` writes one for each "
            "row whose conformers agree with each other against their key"
        )
    failures.verify(edits)
    return keys


def rekey_rows(files: ConfigFiles, index: Rows, wanted: Mapping[int, str], edits: Edits) -> None:
    """Give these rows their new keys, unless that would newly list a key or a stereoisomer twice.

    Rows of one parent may have the same labels if they differ at a double bond, which no key states.
    """
    own, all_keys = edits.configs[files.config], index.keys.to_pylist()
    parents = {key.partition("::")[0] for key in wanted.values()}
    old_keys = {
        row: key
        for row, key in enumerate(all_keys)
        if key and key.partition("::")[0] in parents and not own.drops_row(row)
    }
    smiles = _stereo_smiles(files, old_keys)
    own.new_keys = {row: key for row, key in wanted.items() if row in old_keys}
    # Two rows may exchange their labels, so the result is judged as a whole. A row that keeps its old key can
    # then stand in the way of another, so this repeats until no row does.
    old_pairs = _twins(old_keys, smiles)
    while True:
        new_pairs = _twins(old_keys | own.new_keys, smiles) - old_pairs
        twins = {row: twin for row, twin in sorted(new_pairs) if row in own.new_keys}
        if not twins:
            return
        for row, twin in twins.items():
            key = own.new_keys.pop(row)
            edits.remarks.append(f"{files.config} row {row} keeps its key: {key} would duplicate row {twin}")


def _twins(keys: Mapping[int, str], smiles: Mapping[int, str | None]) -> set[tuple[int, int]]:
    """Return the pairs of rows, in both orders, that have one key or are one stereoisomer."""
    groups: dict[object, list[int]] = defaultdict(list)
    for row, key in keys.items():
        groups[key].append(row)
        if parsed := parse_chirality_key(key):
            groups[parsed.mol_id, frozenset(parsed.centres), smiles.get(row)].append(row)
    return {pair for rows in groups.values() for pair in permutations(rows, 2)}


def _stereo_smiles(files: ConfigFiles, wanted: Collection[int]) -> dict[int, str | None]:
    """Return the isomeric SMILES of each row's first conformer, or None where RDKit cannot read it."""
    found: dict[int, str | None] = {}
    first_row = 0
    for rows in decodable_rows(files, ["mol_blocks"]):
        for row in (row for row in range(len(rows)) if first_row + row in wanted):
            blocks = rows.value("mol_blocks", row)
            with rdBase.BlockLogs():
                molecule = Chem.MolFromMolBlock(blocks[0]) if blocks and blocks[0] else None
            found[first_row + row] = None if molecule is None else Chem.MolToSmiles(molecule)
        first_row += len(rows)
    return found
