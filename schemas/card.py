"""Card files: the figures, digests and mirrors that belong to one revision."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from schemas.configs import CONFIGS, MAX_STEREOISOMERS, MOL_TYPES, SHARDS
from schemas.errors import unknown
from schemas.support.typed_toml import FORMAT, Section, read_toml

Figure = int | float | Mapping[str, int]
Figures = Mapping[str, Figure]

RMSD_CONVENTIONS = ("superposed", "raw", "symmetric")
_COMMON = ("rows", "conformers", "files", "size_mb")
FIGURES = {
    "chirality": (*_COMMON, "parents", "achiral", "single_conformer_percent", "stereoisomers_per_parent"),
    "rotation": (*_COMMON, "blocks_with_hydrogen", "rows_per_shard"),
    "traj_frames": (*_COMMON, "frames_per_molecule"),
    "traj_energies": (*_COMMON, "frames_per_molecule"),
}
TABLE_ENTRIES = {
    "stereoisomers_per_parent": [str(count) for count in range(1, MAX_STEREOISOMERS + 1)],
    "rows_per_shard": [str(shard) for shard in range(SHARDS)],
    "frames_per_molecule": list(MOL_TYPES),
}
PUBLISHED = Path(__file__).with_name("published.toml")


@dataclass(frozen=True)
class Card:
    """Everything is optional: a figure that is left out is not compared."""

    name: str = "none"
    synthetic: bool = False
    rmsd: str = RMSD_CONVENTIONS[0]
    figures: Mapping[str, Figures] = field(default_factory=dict)
    mirrors: Mapping[str, str] = field(default_factory=dict)
    sha256: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By config, then by file name without its folder, so that a card fits any layout."""


def load_card(card: str | os.PathLike[str]) -> Card:
    """`published`, `none` or the path of a card file."""
    word = card.lower() if isinstance(card, str) else None
    if word == "none":
        return Card()
    path = PUBLISHED if word == "published" else Path(card)
    return card_from(read_toml(path, "card file"), default_name=path.name)


def card_from(top: Section, default_name: str) -> Card:
    names = top.names(("format", "name", "synthetic", "rmsd", *CONFIGS), "setting or config")
    rmsd = top.get("rmsd", str, RMSD_CONVENTIONS[0]).strip().lower()
    if rmsd not in RMSD_CONVENTIONS:
        top.fail("rmsd", unknown("RMSD convention", rmsd, RMSD_CONVENTIONS))
    figures, mirrors, sha256 = {}, {}, {}
    for config in (config for config in CONFIGS if config in names):
        section = top.table(config)
        given = section.names((*FIGURES[config], "mirror", "sha256"))
        figures[config] = {name: _figure(section, name) for name in FIGURES[config] if name in given}
        if "mirror" in given:
            mirrors[config] = section.get("mirror", str)
        if "sha256" in given:
            sha256[config] = _digests(section.table("sha256"))
    return Card(
        top.get("name", str, default_name), top.get("synthetic", bool, False), rmsd, figures, mirrors, sha256
    )


def _figure(section: Section, name: str) -> Figure:
    if name in TABLE_ENTRIES:
        table = section.table(name)
        return {entry: table.get(entry, int) for entry in table.names(TABLE_ENTRIES[name], "entry")}
    value: int | float = section.get(name, float if name == "size_mb" else int)
    return value


def _digests(table: Section) -> dict[str, str]:
    digests = {}
    for name, digest in table.values.items():
        if not isinstance(digest, str) or not re.fullmatch(r"[0-9a-fA-F]{64}", digest.strip()):
            table.fail(name, f'expected "FILE NAME" = "64 hexadecimal digits", both in quotes, for {name!r}')
        digests[name.rsplit("/", 1)[-1]] = digest.strip().lower()
    return digests


def render_card(card: Card) -> str:
    """TOML that `load_card` reads back as the same card."""
    lines = [f"format = {FORMAT}", f"name = {_quoted(card.name)}"]
    lines += ["synthetic = true"] * card.synthetic + [f"rmsd = {_quoted(card.rmsd)}"]
    for config in CONFIGS:
        if not any(config in part for part in (card.figures, card.mirrors, card.sha256)):
            continue
        figures = card.figures.get(config, {})
        lines += ["", f"[{config}]"]
        lines += [f"{name} = {value}" for name, value in figures.items() if not isinstance(value, Mapping)]
        if config in card.mirrors:
            lines.append(f"mirror = {_quoted(card.mirrors[config])}")
        for name, table in figures.items():
            if isinstance(table, Mapping):
                lines += ["", f"[{config}.{name}]", *(f"{entry} = {count}" for entry, count in table.items())]
        if config in card.sha256:
            lines += ["", f"[{config}.sha256]"]
            lines += [f'{_quoted(name)} = "{digest}"' for name, digest in card.sha256[config].items()]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    # JSON's escapes are TOML's, but for surrogate pairs and the DEL character.
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False).replace("\x7f", "\\u007f")
