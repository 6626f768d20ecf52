"""Names that the dataset card gives: of the configs, the repository and the rMD17 molecules."""

from collections.abc import Iterable

from schemas.errors import CannotRun, unknown

CONFIGS = ("chirality", "rotation", "traj_frames", "traj_energies")

PUBLISHED_REPO = "EscheWang/3dcs"
LAST_FLOAT32_REVISION = "40c6cfa829ae5df84346d07d34c715c2924d9b78"

RMD17_ATOMS = {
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
"""Element symbols in atom order."""
MOL_TYPES = tuple(RMD17_ATOMS)
OFFICIAL_FRAMES = dict.fromkeys(MOL_TYPES, 100_000) | {"rmd17_azobenzene": 99_988}


def config_named(name: str) -> str:
    config = name.strip().lower()
    if config not in CONFIGS:
        raise CannotRun(unknown("config", name, CONFIGS))
    return config


def configs_named(names: Iterable[str] | None) -> tuple[str, ...]:
    """The named configs in the card's order; all four if none is named."""
    chosen = {config_named(name) for name in ([names] if isinstance(names, str) else names or ())}
    return tuple(config for config in CONFIGS if config in chosen or not chosen)
