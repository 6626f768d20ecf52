"""Judge RDKit molecules that a program holds in memory, by writing them to a file and checking that."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from rdkit import Chem, rdBase

from checks.auditing.conformers import audit_conformers
from molblocks.smiles import BOND_WITHOUT_ORDER

SCHEMA = pa.schema({"key": pa.string(), "mol_blocks": pa.list_(pa.string())})
MOLECULES_AT_A_TIME = 500
LARGEST_V2000_COORDINATE = 999


def judge_conformers(molecules: Iterable[Chem.Mol | None] | Chem.Mol) -> pa.Table:
    """Return the lines of `3dcs-check conformers --table` for these molecules, one for each conformer.

    `row` is the molecule's place in the list, `conformer` is the conformer's place in the molecule, and `key`
    is the molecule's name. None, or a molecule without conformers, gets one line that fails.
    """
    remaining = iter([molecules] if isinstance(molecules, Chem.Mol) else molecules)
    with tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch:
        blocks, table = Path(scratch, "molecules.parquet"), Path(scratch, "table.parquet")
        with pq.ParquetWriter(blocks, SCHEMA, use_dictionary=False) as writer, rdBase.BlockLogs():
            while rows := list(map(_row_of, islice(remaining, MOLECULES_AT_A_TIME))):
                writer.write_table(pa.Table.from_pylist(rows, SCHEMA))
        # The caller may itself be a worker, which cannot start processes.
        audit_conformers(blocks, column="mol_blocks", table=table, jobs=1)
        lines = pq.read_table(table)
    return lines.set_column(0, "file", pa.nulls(len(lines), pa.string()))


def _row_of(molecule: Chem.Mol | None) -> dict[str, object]:
    if molecule is None:
        return {"key": None, "mol_blocks": []}
    if not isinstance(molecule, Chem.Mol):
        raise TypeError(
            f"judge_conformers takes RDKit molecules, not {type(molecule).__name__}; read a MolBlock with "
            "Chem.MolFromMolBlock(block, sanitize=False), or give files to audit_conformers"
        )
    name, untitled = None, Chem.Mol(molecule)
    with suppress(KeyError, UnicodeDecodeError):  # It may have no name, or one that was read from Latin-1.
        name = molecule.GetProp("_Name")
    for header_line in ("_Name", "MolFileInfo", "MolFileComments"):
        untitled.ClearProp(header_line)  # A line break in one of these would spoil the block.
    for number, conformer in enumerate(untitled.GetConformers()):
        conformer.SetId(number)  # RDKit writes a conformer by its id, and `AddConformer` lets ids repeat.
    blocks = [_block_of(untitled, number) for number in range(untitled.GetNumConformers())]
    return {"key": name or None, "mol_blocks": blocks}


def _block_of(molecule: Chem.Mol, conformer: int) -> str:
    # V2000 has no type for a hydrogen bond, and no room for a large coordinate.
    is_far = (abs(molecule.GetConformer(conformer).GetPositions()) > LARGEST_V2000_COORDINATE).any()
    needs_v3000 = bool(is_far) or molecule.HasSubstructMatch(BOND_WITHOUT_ORDER)
    options = {"includeStereo": False, "confId": conformer, "forceV3000": needs_v3000}
    try:
        return str(Chem.MolToMolBlock(molecule, **options))
    except Chem.MolSanitizeException:  # The bonds stay aromatic, and the check then reports `valence`.
        return str(Chem.MolToMolBlock(molecule, kekulize=False, **options))
