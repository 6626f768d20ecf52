"""Measure the figures that a card file states, and compare."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from checks.context import Context
from checks.declaration import Omission, Stage, check, step
from checks.subjects import Batch
from checks.tally import Tally
from schemas.card import FIGURES, Figure, Figures
from schemas.configs import CONFIGS, MOL_TYPES, MOLBLOCK_COLUMN
from schemas.keys import ACHIRAL
from schemas.loading.rows import Mask, Place, Rows
from schemas.rules.values import in_range, is_among
from schemas.sources.source import ConfigFiles

SIZE_ROUNDING_MB, SIZE_ROUNDING_SHARE = 0.05, 0.001
"""The card gives sizes to three or four digits."""
CLAIMS = {
    "chirality": "rows, conformers, files, parents and their stereoisomers, achiral and "
    "single-conformer rows",
    "rotation": "rows, conformers, files, rows per shard and blocks with an explicit hydrogen",
    "traj_frames": "rows, files and frames per molecule",
    "traj_energies": "rows, energies, files and frames per molecule",
}


def _value_counts(rows: Rows, column: str) -> Counter[str]:
    return Counter(
        {str(entry["values"]): entry["counts"] for entry in rows.column(column).value_counts().to_pylist()}
    )


def gather_figures(batch: Batch, out: Tally) -> None:
    rows = batch.rows

    def unknown_unless(known: Mask, *figures: str) -> None:
        """A faulty value has its own finding; it must not also turn a total wrong."""
        if not known.all():
            out.add("unknown", Counter(figures))

    items = MOLBLOCK_COLUMN.get(rows.config, "energies")
    lengths = rows.lists(items).lengths
    out.add("conformers", int(lengths.sum()))
    unknown_unless(rows.present(items), "conformers", "single_conformer_percent")
    if "n_conformers" in rows.table.schema.names:
        sizes, counts = np.unique(lengths, return_counts=True)
        out.add("conformers_per_row", Counter(dict(zip(sizes.tolist(), counts.tolist(), strict=True))))
    if rows.config == "chirality":
        out.add("stereoisomers", _value_counts(rows, "mol_id"))
        unknown_unless(rows.present("mol_id"), "parents", "stereoisomers_per_parent")
        out.add("achiral", pc.sum(pc.ends_with(rows.column("key"), f"_{ACHIRAL}")).as_py() or 0)
        unknown_unless(rows.present("key"), "achiral")
    elif rows.config == "rotation":
        if (known := in_range(rows, "shard")).all():
            out.add("rows_per_shard", _value_counts(rows, "shard"))
        unknown_unless(known, "rows_per_shard")
        out.add("blocks_with_hydrogen", int(np.count_nonzero(batch.signature.hydrogens)))
        unread = Tally(out.id, out.waivers)  # Waived blocks count as having no hydrogen.
        batch.miss_blocks(unread, ~batch.blocks.ok)
        unknown_unless(np.array([unread.unexamined == unread.unexamined_waived]), "blocks_with_hydrogen")
    elif (known := is_among(rows, "mol_type", MOL_TYPES)).all() and rows.config == "traj_frames":
        out.add("frames_per_molecule", _value_counts(rows, "mol_type"))
    elif known.all() and rows.present(items).all():
        for mol_type, frames in zip(rows.column("mol_type").to_pylist(), lengths.tolist(), strict=True):
            out.add("frames_per_molecule", Counter({mol_type: frames}))
    else:
        out.add("unknown", Counter(["frames_per_molecule"]))


for config in CONFIGS:
    check(
        f"{config}.counts",
        Stage.BATCH,
        unit="figures",
        claim=f"The totals are the card file's: {CLAIMS[config]}.",
        errors={
            "differs": (
                "The release is not the revision that the card file describes, or is a subset of it. "
                "Name its own card file with --card, or pass --card none."
            )
        },
        warnings={"size": "The files were written again, or the card's size is stale."},
        gathers=True,
    )(gather_figures)


def _sorted_table(counts: Mapping[Any, int]) -> dict[str, int]:
    entries = sorted(
        counts.items(), key=lambda entry: str(entry[0]).zfill(20) if str(entry[0]).isdigit() else entry[0]
    )
    return {str(name): count for name, count in entries}


def _measured(files: ConfigFiles, sums: Mapping[str, Any]) -> dict[str, Figure]:
    figures = {**sums, "rows": files.rows}
    if files.is_parquet:
        figures |= {"files": len(files.files), "size_mb": sum(file.size for file in files.files) / 1e6}
    if "stereoisomers" in sums:
        figures["parents"] = len(sums["stereoisomers"])
        figures["stereoisomers_per_parent"] = Counter(sums["stereoisomers"].values())
        figures["single_conformer_percent"] = 100 * sums["conformers_per_row"][1] / files.rows
    known = (
        name for name in FIGURES[files.config] if name in figures and name not in sums.get("unknown", ())
    )
    return {
        name: _sorted_table(value) if isinstance(value := figures[name], Mapping) else value for name in known
    }


def paired_figures(first: Figures, second: Figures) -> Iterator[tuple[str, float, float]]:
    """The figures that both have, a table giving one for each entry on either side."""
    for name in (name for name in first if name in second):
        one, other = first[name], second[name]
        if isinstance(one, Mapping) and isinstance(other, Mapping):
            yield from (
                (f"{name}.{entry}", one.get(entry, 0), other.get(entry, 0)) for entry in {**one, **other}
            )
        elif not isinstance(one, Mapping) and not isinstance(other, Mapping):
            yield name, one, other


@step([f"{config}.counts" for config in CONFIGS], Stage.FINISH)
def check_totals_are_the_cards(context: Context, out: Tally) -> None:
    files = context.source.configs[f"{out.check.config}"]
    stated = context.card.figures.get(files.config, {})
    if not files.is_parquet:
        stated = {name: figure for name, figure in stated.items() if name not in ("files", "size_mb")}
    if not stated:
        out.omission = Omission(False, f"the card ({context.card.name}) has no figures for {files.config}")
    if out.unexamined or files.shortfall:
        # So far it counted rows; its unit is figures, and no total can be known.
        out.unexamined = 0
        out.miss(len(stated), files.shortfall or "the totals are unknown")
        return
    measured = _measured(files, out.sums)
    out.measurements["figures"] = measured
    if "conformers_per_row" in out.sums:
        out.measurements["conformers_per_row"] = _sorted_table(out.sums["conformers_per_row"])
    out.miss(len(set(stated) - set(measured)), "faulty values leave some totals unknown")
    for name, expected, found in paired_figures(stated, measured):
        out.examine(1)
        place = Place(files.config, key=name)
        if name == "size_mb":
            if abs(found - expected) > max(SIZE_ROUNDING_MB, SIZE_ROUNDING_SHARE * expected) + 1e-9:
                out.report("size", f"the files are {found:,.1f} MB, but the card says {expected:,.1f}", place)
        elif abs(found - expected) > 0.5:  # Exact for counts; for a percentage, its rounding.
            out.report("differs", f"{name} is {round(found, 1):,}, but the card says {expected:,}", place)
