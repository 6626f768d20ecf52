"""The four configs, as the dataset card describes them."""

from collections.abc import Iterable

from schemas.errors import CannotRun, unknown

COLUMNS: dict[str, dict[str, str]] = {
    "chirality": {
        "key": "string",
        "mol_id": "string",
        "en_id": "string",
        "n_conformers": "int64",
        "offset": "int64",
        "mol_blocks": "list<string>",
    },
    "rotation": {
        "key": "string",
        "shard": "int32",
        "n_conformers": "int32",
        "offset": "int64",
        "mol_blocks": "list<string>",
        "torsion_deg": "list<float32>",
    },
    "traj_frames": {"mol_type": "string", "frame_idx": "int32", "mol_block": "string"},
    "traj_energies": {"mol_type": "string", "n_frames": "int64", "energies": "list<float64>"},
}
CONFIGS = tuple(COLUMNS)
MOLBLOCK_COLUMN = {"chirality": "mol_blocks", "rotation": "mol_blocks", "traj_frames": "mol_block"}

PUBLISHED_REPO = "EscheWang/3dcs"
LAST_FLOAT32_REVISION = "40c6cfa829ae5df84346d07d34c715c2924d9b78"

MAX_CONFORMERS = 20
MAX_STEREOISOMERS = 5
SHARDS = 16
RMSD_SPACING = 0.350
"""Å, on heavy atoms."""

ATOM_ORDER = {
    "rmd17_aspirin": "CCCCCCCOOOCCOHHHHHHHH",
    "rmd17_azobenzene": "NNCCCCCCCCCCCCHHHHHHHHHH",
    "rmd17_benzene": "CCCCCCHHHHHH",
    "rmd17_ethanol": "CCOHHHHHH",
    "rmd17_malonaldehyde": "CCCOOHHHH",
    "rmd17_naphthalene": "CCCCCCCCCCHHHHHHHH",
    "rmd17_paracetamol": "CCONCCCCOCCHHHHHHHHH",
    "rmd17_salicylic": "CCCOCCCCOOHHHHHH",
    "rmd17_toluene": "CCCCCCCHHHHHHHH",
    "rmd17_uracil": "CCNCNCOOHHHH",
}
MOL_TYPES = tuple(ATOM_ORDER)
NUCLEAR_CHARGES = {
    mol_type: tuple({"H": 1, "C": 6, "N": 7, "O": 8}[symbol] for symbol in order)
    for mol_type, order in ATOM_ORDER.items()
}
OFFICIAL_FRAMES = dict.fromkeys(MOL_TYPES, 100_000) | {"rmd17_azobenzene": 99_988}


def narrow_columns(config: str) -> list[str]:
    """The columns that are cheap to read for a whole config: no lists and no MolBlocks."""
    columns = COLUMNS[config].items()
    return [name for name, kind in columns if not kind.startswith("list") and name != "mol_block"]


def config_named(name: str) -> str:
    config = name.strip().lower()
    if config not in CONFIGS:
        raise CannotRun(unknown("config", name, CONFIGS))
    return config


def configs_named(names: Iterable[str] | None) -> tuple[str, ...]:
    """The named configs in the card's order; all four if none is named."""
    chosen = {config_named(name) for name in ([names] if isinstance(names, str) else names or ())}
    return tuple(config for config in CONFIGS if config in chosen or not chosen)
