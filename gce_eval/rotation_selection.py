"""Choose the `rotation` molecules to score, by shard, key list, size and random sample."""

import gzip
import hashlib
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_eval.arrays import Array, starts_of
from gce_eval.errors import warn
from gce_eval.options import RotationSelection
from gce_eval.plan import MoleculeIndex
from gce_eval.scored_dataset import ANY_OFFSETS
from schemas import CannotRun, Release
from schemas.errors import listed


def select_molecules(release: Release, choice: RotationSelection) -> tuple[MoleculeIndex, dict[str, Any]]:
    """Return an index of all rows with the chosen ones marked, and a record of it for config.json."""
    table = release.table("rotation", ["key", "shard", "n_conformers", "offset"], ANY_OFFSETS)
    shards, counts, offsets = (table[name].to_numpy().astype(np.int64) for name in table.column_names[1:])
    mode = choice.offset_mode
    if mode == "auto":
        mode = "global" if np.ptp(shards) and (offsets == starts_of(counts)).all() else "per-shard"
        if mode == "global":
            message = "the offsets run through the config, against the card"
            warn("global-offsets", f"{message}; reading them as --offset-mode global")
    release.check_offsets(global_offsets=mode == "global")
    keys, numbers = table["key"].combine_chunks(), np.arange(len(counts))
    rows, record = _choose(keys, shards, counts, choice)
    molecules = MoleculeIndex(keys, counts, np.isin(numbers, rows), shards, numbers)
    return molecules, {"offset_mode": mode, "selection": record | {"n_selected": len(rows)}}


def _choose(
    keys: pa.Array, shards: Array, counts: Array, choice: RotationSelection
) -> tuple[Array, dict[str, Any]]:
    keep = np.ones(len(counts), bool)
    record: dict[str, Any] = {"n_rows_dataset": len(keep)}
    if choice.shards:
        present = np.unique(shards).tolist()
        if absent := sorted(set(choice.shards) - set(present)):
            raise CannotRun(f"the dataset has no shard {listed(absent)}, only {listed(present)}")
        keep &= np.isin(shards, choice.shards)
        record["shards"] = sorted(set(choice.shards))
    if choice.molecule_list:
        named, about_list = _match_key_list(keys, choice.molecule_list)
        keep &= named
        record |= about_list
    record["skipped_min_conformers"] = int((keep & (counts < choice.min_conformers)).sum())
    rows = np.flatnonzero(keep & (counts >= choice.min_conformers))
    if not len(rows):
        raise CannotRun(f"no selected molecule has {choice.min_conformers} or more conformers")
    if choice.sample_ratio:
        record |= {"sample_ratio": choice.sample_ratio, "sample_seed": choice.sample_seed}
        samples = []
        for shard in np.unique(shards[rows]).tolist():
            members, rng = rows[shards[rows] == shard], np.random.default_rng(choice.sample_seed + shard)
            samples.append(rng.choice(members, math.ceil(len(members) * choice.sample_ratio), replace=False))
        rows = np.sort(np.concatenate(samples))
    return rows[: choice.max_keys], record


def _match_key_list(keys: pa.Array, path: Path) -> tuple[Array, dict[str, Any]]:
    """Return which keys the file names, in any letter case, and what config.json records about the file."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
    except (UnicodeError, OSError, EOFError, zlib.error) as error:
        raise CannotRun(f"cannot read the molecule list {path} as UTF-8 text: {error}") from error
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1)}
    numbers = list({line: n for n, line in lines.items() if line and not line.startswith("#")}.values())
    wanted, known = pc.utf8_lower(pa.array([lines[n] for n in numbers], pa.string())), pc.utf8_lower(keys)
    unknown = np.flatnonzero(~np.asarray(pc.is_in(wanted, known)))
    example = f"; line {numbers[unknown[0]]} is {lines[numbers[unknown[0]]]!r:.80}" if len(unknown) else ""
    if len(unknown) == len(numbers):
        raise CannotRun(f"{path} should hold one key a line, but names no molecule of the dataset{example}")
    if len(unknown):
        warn("unknown-keys", f"the dataset lacks {len(unknown):,} of the keys in {path}{example}")
    return np.asarray(pc.is_in(known, wanted)), {
        "molecule_list_size": len(numbers),
        "molecule_list_missing": len(unknown),
        # Hashing the text, not the bytes, recognises a copy that was gzipped or given other line endings.
        "molecule_list_sha256": hashlib.sha256(text.encode()).hexdigest(),
    }
