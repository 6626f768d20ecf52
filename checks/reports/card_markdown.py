"""A card file's figures as Markdown, worded like the dataset's own README."""

from collections.abc import Iterator, Mapping

from schemas.card import Card, Figures

AXES = {"chirality": "Chirality", "rotation": "Geometry", "traj_frames": "Energy", "traj_energies": "Energy"}
ROW_MEANINGS = {
    "chirality": "one per stereoisomer of a parent molecule",
    "rotation": "one per molecule",
    "traj_frames": "one per frame",
    "traj_energies": "one per molecule",
}
LABELS = {
    "parents": "Distinct parent molecules",
    "achiral": "Rows whose key is `achiral`",
    "single_conformer_percent": "Stereoisomers with exactly one conformer, in percent",
    "stereoisomers_per_parent": "Parents by their number of stereoisomers",
    "blocks_with_hydrogen": "MolBlocks with an explicit H atom",
    "rows_per_shard": "Rows by shard",
    "frames_per_molecule": "Frames by molecule",
}


def render_figures(card: Card) -> str:
    """Return the table of configs, followed by a list of each config's other figures."""
    lines = ["| Config | GCE axis | Rows | Conformers | Parquet files (size) |", "|---|---|---|---|---|"]
    for config, figures in card.figures.items():
        lines.append(f"| {' | '.join(_cells(config, card.shape.kind_of(config).name, figures))} |")
    for config, figures in card.figures.items():
        lines += ["", f"**`{config}`**", ""]
        for name, value in figures.items():
            if isinstance(value, Mapping):
                entries = ", ".join(f"`{entry}` ({count:,})" for entry, count in value.items())
                lines.append(f"- {LABELS[name]}: {entries}")
            elif name in LABELS:
                lines.append(f"- {LABELS[name]}: {value:,}")
    return "\n".join(lines) + "\n"


def _cells(config: str, kind: str, figures: Figures) -> Iterator[str]:
    yield from (f"`{config}`", AXES[kind], f"{figures['rows']:,} ({ROW_MEANINGS[kind]})")
    yield (
        f"{figures['conformers']:,}" + (" energies" if kind == "traj_energies" else "")
        if "conformers" in figures
        else ""
    )
    megabytes = figures.get("size_mb")
    if isinstance(megabytes, int | float):
        size = f"{megabytes / 1000:.2f} GB" if megabytes >= 1000 else f"{megabytes:.1f} MB"
        yield f"{figures['files']:,} ({size})"
    else:
        yield "not parquet"
