"""A release as Python rows, which faults can edit before it is written."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from numpy.typing import NDArray

from checks.sample import recipes
from checks.sample.recipes import FIRST_PARENT_ID, PARENTS, Row
from schemas.card import Card, Figures, render_card
from schemas.dataset import MOL_TYPES
from schemas.keys import ACHIRAL
from schemas.kinds import release_kinds
from schemas.models import model_for
from schemas.sources.declarations import features_of

SEED = 2026
ROWS_PER_SHARD = 3
FRAMES = dict.fromkeys(MOL_TYPES, 200) | {"rmd17_uracil": 1000}
"""The number of frames of each molecule. Uracil has enough for `traj_energies.alignment` to fit."""
FILES = {"chirality": 1, "rotation": 3, "traj_frames": 1, "traj_energies": 1}
CARD_FILE, REFERENCE_FOLDER = "card.toml", "rmd17"
NOTICE = """# A synthetic sample in the layout of 3DCS

Made by `3dcs-check sample`. It is not 3DCS data: the ids, geometries, energies and embeddings are
generated, and the files in `rmd17/` only stand in for rMD17.
"""


@dataclass
class Draft:
    rows: dict[str, list[Row]]
    reference: Mapping[str, Mapping[str, NDArray[Any]]] = field(default_factory=dict)
    card: Card = field(default_factory=Card)
    files: dict[str, int] = field(default_factory=lambda: dict(FILES))
    table_edits: list[tuple[str, Callable[[pa.Table], pa.Table]]] = field(default_factory=list)
    folder_edits: list[Callable[[Path], object]] = field(default_factory=list)

    def copy(self) -> "Draft":
        rows = {
            config: [{name: list(v) if isinstance(v, list) else v for name, v in row.items()} for row in rows]
            for config, rows in self.rows.items()
        }
        return Draft(
            rows, self.reference, self.card, dict(self.files), [*self.table_edits], [*self.folder_edits]
        )

    def recount(self, config: str) -> None:
        """Set `n_conformers` and `offset` from the MolBlocks."""
        totals: Counter[int | None] = Counter()
        for row in self.rows[config]:
            row["n_conformers"], row["offset"] = len(row["mol_blocks"]), totals[row.get("shard")]
            totals[row.get("shard")] += row["n_conformers"]

    def settle_card(self) -> None:
        """Set the card's figures from the rows in memory, so that they do not depend on our own readers."""
        figures = {config: self._figures(config, rows) for config, rows in self.rows.items()}
        self.card = replace(self.card, name="sample", synthetic=True, figures=figures)

    def _figures(self, config: str, rows: list[Row]) -> Figures:
        sizes = [row.get("n_conformers") or row.get("n_frames") or 1 for row in rows]
        figures: dict[str, Any] = {"rows": len(rows), "conformers": sum(sizes), "files": self.files[config]}
        kind = self.card.shape.kind_of(config).name
        if kind == "chirality":
            parents = Counter(row["mol_id"] for row in rows)
            return figures | {
                "parents": len(parents),
                "achiral": sum(row["key"].endswith(ACHIRAL) for row in rows),
                "single_conformer_percent": round(100 * sizes.count(1) / len(rows)),
                "stereoisomers_per_parent": dict(sorted(Counter(map(str, parents.values())).items())),
            }
        if kind == "rotation":
            return figures | {
                "blocks_with_hydrogen": 0,
                "rows_per_shard": Counter(str(row["shard"]) for row in rows),
            }
        frames: Counter[str] = Counter()
        for row, size in zip(rows, sizes, strict=True):
            frames[row["mol_type"]] += size
        return figures | {"frames_per_molecule": frames}

    def table(self, config: str) -> pa.Table:
        table = pa.Table.from_pylist(self.rows[config], model_for(config, self.card.shape).arrow_schema())
        for edited, edit in self.table_edits:
            table = edit(table) if edited == config else table
        return table

    def file_names(self, config: str) -> list[str]:
        count = self.files[config]
        return [f"{config}/train-{number:05}-of-{count:05}.parquet" for number in range(count)]

    def write(self, folder: Path, **parquet_options: Any) -> None:
        for config in self.rows:
            (folder / config).mkdir(parents=True)
            table, names = self.table(config), self.file_names(config)
            for number, name in enumerate(names):
                start, stop = (table.num_rows * at // len(names) for at in (number, number + 1))
                pq.write_table(table.slice(start, stop - start), folder / name, **parquet_options)
        for mol_type, arrays in self.reference.items():
            (folder / REFERENCE_FOLDER).mkdir(exist_ok=True)
            np.savez(folder / REFERENCE_FOLDER / f"{mol_type}.npz", allow_pickle=False, **arrays)
        (folder / CARD_FILE).write_text(render_card(self.card), encoding="utf-8")
        metadata = yaml.safe_dump(self._metadata(), sort_keys=False)
        (folder / "README.md").write_text(f"---\n{metadata}---\n\n{NOTICE}", encoding="utf-8")
        for edit in self.folder_edits:
            edit(folder)

    def _metadata(self) -> dict[str, Any]:
        return {
            "license": "cc-by-sa-4.0",
            "configs": [
                {"config_name": config, "data_files": [{"split": "train", "path": f"{config}/train-*"}]}
                for config in self.rows
            ],
            "dataset_info": [
                {
                    "config_name": config,
                    "features": features_of(model_for(config, self.card.shape).types()),
                    "splits": [
                        {"name": "train", "num_bytes": self.table(config).nbytes, "num_examples": len(rows)}
                    ],
                }
                for config, rows in self.rows.items()
            ],
        }


def trajectory_rows(mol_type: str, blocks: list[str], energies: NDArray[np.float64]) -> tuple[list[Row], Row]:
    frames = [
        {"mol_type": mol_type, "frame_idx": index, "mol_block": block} for index, block in enumerate(blocks)
    ]
    return frames, {"mol_type": mol_type, "n_frames": len(energies), "energies": energies.tolist()}


def draft_sample() -> Draft:
    rng = np.random.default_rng(SEED)
    rows: dict[str, list[Row]] = {config: [] for config in release_kinds()}
    for number, smiles in enumerate(PARENTS.values(), FIRST_PARENT_ID):
        rows["chirality"] += recipes.stereoisomer_rows(f"CHEMBL{number}", smiles, rng)
    molecules = recipes.biaryls(rng)
    # The published shards are in text order: 0, 1, 10 to 15, 2 to 9.
    for shard in sorted(range(recipes.SHARDS), key=str):
        for _ in range(ROWS_PER_SHARD):
            rows["rotation"].append(
                {"shard": shard, **recipes.scan_row(*next(molecules), int(rng.integers(1, 13)), rng)}
            )
    reference = {}
    for mol_type in MOL_TYPES:
        molecule, arrays = recipes.trajectory(mol_type, FRAMES[mol_type], rng)
        blocks = [recipes.block_of(molecule, xyz) for xyz in arrays["coords"]]
        frames, energies = trajectory_rows(mol_type, blocks, arrays["energies"])
        rows["traj_frames"] += frames
        rows["traj_energies"].append(energies)
        reference[mol_type] = arrays
    draft = Draft(rows, reference)
    draft.recount("chirality")
    draft.recount("rotation")
    draft.settle_card()
    return draft
