"""Defects of types, keys, counts and order."""

import numpy as np
import pyarrow as pa

from checks.sample.draft import Draft
from checks.sample.faults import Random, pick
from checks.sample.recipes import MAX_CONFORMERS, SHARDS
from schemas.kinds import KINDS, release_kinds
from tests.faults.fault import fault

WITH_OFFSETS = ("chirality", "rotation")
TOTALS = ("{}.counts", "traj_energies.frames")


@fault("null-{}", "{}.schema", release_kinds(), also=["traj_energies.rmd17"])
def _null(draft: Draft, config: str, rng: Random) -> int:
    """A value, or an item of a list, is null."""
    index, row = pick(draft, config, rng)
    column = str(rng.choice(list(KINDS[config].model.types())))
    if isinstance(row[column], list) and rng.integers(2):
        row[column][int(rng.integers(len(row[column])))] = None
    else:
        row[column] = None
    return index


@fault("nan-{}", "{}.schema", ("rotation", "traj_energies"), also=["traj_energies.rmd17"])
def _not_finite(draft: Draft, config: str, rng: Random) -> int:
    """An angle or an energy is NaN or infinite."""
    index, row = pick(draft, config, rng)
    values = row["torsion_deg" if config == "rotation" else "energies"]
    values[int(rng.integers(len(values)))] = float(rng.choice([np.nan, np.inf, -np.inf]))
    return index


@fault("torsion-range", "rotation.schema")
def _torsion_range(draft: Draft, config: str, rng: Random) -> int:
    """An angle lies outside [-180, 180]."""
    index, row = pick(draft, config, rng)
    row["torsion_deg"][int(rng.integers(len(row["torsion_deg"])))] = float(
        rng.choice([180.01, -180.01, 357.5])
    )
    return index


@fault("shard-range", "rotation.schema")
def _shard_range(draft: Draft, config: str, rng: Random) -> int:
    """A shard lies outside 0 to 15."""
    index, row = pick(draft, config, rng)
    row["shard"] = int(rng.choice([-1, SHARDS]))
    return index


@fault("unknown-molecule-{}", "{}.schema", ("traj_frames", "traj_energies"))
def _unknown_molecule(draft: Draft, config: str, rng: Random) -> int:
    """A molecule is none of the ten."""
    index, row = pick(draft, config, rng)
    row["mol_type"] = str(rng.choice(["aspirin", "rmd17_Benzene", "rmd17_ethanol "]))
    return index


@fault("wrong-type-{}", "{}.schema", release_kinds(), also=["files.metadata"])
def _wrong_type(draft: Draft, config: str, rng: Random) -> None:
    """An integer column has another type."""
    types = KINDS[config].model.types()
    column = str(rng.choice([name for name, kind in types.items() if pa.types.is_integer(kind)]))
    kind = rng.choice(
        [kind for kind in ("int32", "int64", "float64", "string") if kind != str(types[column])]
    )

    def recast(table: pa.Table) -> pa.Table:
        at = table.schema.get_field_index(column)
        return table if at < 0 else table.set_column(at, column, table[column].cast(str(kind)))

    draft.table_edits.append((config, recast))


@fault("missing-column-{}", "{}.schema", release_kinds(), also=["files.metadata"])
def _missing_column(draft: Draft, config: str, rng: Random) -> None:
    """A column is gone."""
    column = str(rng.choice(list(KINDS[config].model.types())))
    draft.table_edits.append(
        (config, lambda table: table.select([n for n in table.schema.names if n != column]))
    )


@fault("extra-column", "chirality.schema", also=["files.metadata"])
def _extra_column(draft: Draft, config: str, _: Random) -> None:
    """Pandas left its index in."""
    draft.table_edits.append(
        (config, lambda t: t.append_column("__index_level_0__", pa.array(range(len(t)))))
    )


@fault("dropped-row-{}", "{}.counts", release_kinds(), also=[*TOTALS, "traj_frames.order"])
def _drop_row(draft: Draft, config: str, rng: Random) -> None:
    """A row is gone, and the offsets were made to fit."""
    del draft.rows[config][pick(draft, config, rng)[0]]
    if config in WITH_OFFSETS:
        draft.recount(config)


@fault(
    "wrong-length-{}",
    "{}.lengths",
    (*WITH_OFFSETS, "traj_energies"),
    also=["{}.offsets", "traj_energies.frames"],
)
def _wrong_length(draft: Draft, config: str, rng: Random) -> int:
    """A count is one off its list's length."""
    index, row = pick(draft, config, rng)
    count = "n_frames" if config == "traj_energies" else "n_conformers"
    row[count] += -1 if row[count] == MAX_CONFORMERS else 1
    return index


@fault("lost-torsion", "rotation.lengths")
def _lose_torsion(draft: Draft, config: str, rng: Random) -> int:
    """A conformer has no angle."""
    index, row = pick(draft, config, rng)
    row["torsion_deg"].pop()
    return index


@fault("wrong-offset-{}", "{}.offsets", WITH_OFFSETS)
def _wrong_offset(draft: Draft, config: str, rng: Random) -> int:
    """An offset is off."""
    index, row = pick(draft, config, rng)
    row["offset"] += int(rng.choice([1, 2, 1000]))
    return index


@fault("swapped-rows", "chirality.offsets")
def _swap_rows(draft: Draft, config: str, rng: Random) -> int:
    """Two rows changed places and kept their offsets."""
    rows, (later, _) = draft.rows[config], pick(draft, config, rng, first=1)
    earlier = int(rng.integers(later))
    rows[earlier], rows[later] = rows[later], rows[earlier]
    return earlier


@fault("global-offsets", "rotation.offsets")
def _global_offsets(draft: Draft, config: str, _: Random) -> int:
    """The offsets do not restart in each shard."""
    rows, total = draft.rows[config], 0
    for row in rows:
        row["offset"], total = total, total + row["n_conformers"]
    return next(index for index, row in enumerate(rows) if row["shard"] != rows[0]["shard"])


@fault("split-shard", "rotation.shards")
def _split_shard(draft: Draft, config: str, rng: Random) -> int:
    """A row of an earlier shard comes last."""
    rows = draft.rows[config]
    rows.append(rows.pop(pick(draft, config, rng, lambda row: row["shard"] != rows[-1]["shard"])[0]))
    draft.recount(config)
    return len(rows) - 1


@fault("duplicate-key-{}", "{}.key", WITH_OFFSETS, also=["chirality.cip", "chirality.counts"])
def _duplicate_key(draft: Draft, config: str, rng: Random) -> int:
    """A row has an earlier row's key."""
    index, row = pick(draft, config, rng, first=1)
    row["key"] = draft.rows[config][int(rng.integers(index))]["key"]
    return index


@fault("blank-key", "rotation.key")
def _blank_key(draft: Draft, config: str, rng: Random) -> int:
    """A key is empty or all spaces."""
    index, row = pick(draft, config, rng)
    row["key"] = str(rng.choice(["", " ", "\t"]))
    return index


@fault("malformed-key", "chirality.key")
def _malformed_key(draft: Draft, config: str, rng: Random) -> int:
    """A key breaks the grammar."""
    index, row = pick(draft, config, rng, lambda row: "_A" in row["key"])
    key = row["key"]
    edits = (
        key.replace("::", ":"),
        key[:-1] + key[-1].lower(),
        f"{key};",
        f"{key}\n",
        f" {key}",
        key[:-2],
        key.lower(),
    )
    row["key"] = edits[int(rng.integers(len(edits)))]
    return index


@fault("repeated-atom", "chirality.key")
def _repeated_atom(draft: Draft, config: str, rng: Random) -> int:
    """A key lists a centre twice."""
    index, row = pick(draft, config, rng, lambda row: "_A" in row["key"])
    row["key"] += ";" + row["key"].rpartition("_")[2].split(";")[0]
    return index


@fault("key-disagrees", "chirality.key")
def _key_disagrees(draft: Draft, config: str, rng: Random) -> int:
    """`en_id` is not the key's."""
    index, row = pick(draft, config, rng)
    row["en_id"] = str((int(row["en_id"]) + int(rng.integers(1, 5))) % 5)
    return index


@fault("swapped-frames", "traj_frames.order")
def _swap_frames(draft: Draft, config: str, rng: Random) -> int:
    """Two neighbouring frames changed places."""
    rows, (later, _) = draft.rows[config], pick(draft, config, rng, lambda row: row["frame_idx"])
    rows[later - 1], rows[later] = rows[later], rows[later - 1]
    return later - 1


@fault("repeated-molecule", "traj_energies.lengths", also=TOTALS)
def _repeat_molecule(draft: Draft, config: str, rng: Random) -> int:
    """A molecule has two rows of energies."""
    draft.rows[config].append(dict(pick(draft, config, rng)[1]))
    return len(draft.rows[config]) - 1


@fault("lost-energy", "traj_energies.frames", also=[*TOTALS, "traj_energies.rmd17"])
def _lose_energy(draft: Draft, config: str, rng: Random) -> int:
    """A molecule has one energy fewer than it has frames."""
    index, row = pick(draft, config, rng)
    row["energies"].pop()
    row["n_frames"] -= 1
    return index


@fault(
    "same-energies",
    "traj_energies.lengths",
    also=["traj_energies.rmd17", "traj_energies.level"],
    code="same-energies",
)
def copy_energies(draft: Draft, config: str, rng: Random) -> int:
    """One molecule has the energies of the first."""
    first = draft.rows[config][0]
    index, row = pick(draft, config, rng, lambda row: row["n_frames"] == first["n_frames"], first=1)
    row["energies"] = list(first["energies"])
    return index
