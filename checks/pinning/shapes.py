"""Work out the configs, limits, molecules and further columns that a release's card file has to declare."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from checks.engine.audit import Audit
from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals
from checks.rules.chirality.cip import keys_that_hold
from checks.rules.files.integrity import kind_with_columns, undeclared_configs
from molblocks.elements import symbols_of
from schemas.card import CIP_LABELLERS
from schemas.card_shape import LARGEST_LIMITS, MOLECULE_NAME, flaw_in_config_name, further_columns
from schemas.dataset import MOL_TYPES
from schemas.kinds import KINDS
from schemas.models import limits_of
from schemas.shape import DeclaredColumn, DeclaredConfig, Shape
from schemas.sources.source import Location, Source
from schemas.validation.columns import to_mask


def with_further_configs(source: Source, location: Location) -> Shape:
    """Return the location's shape with each config of the source declared whose columns are a kind's."""
    declared = list(location.shape.declared_configs)
    for name, files in undeclared_configs(source).items():
        schema = location.schema_of(files[0].name)
        kind = schema and kind_with_columns(schema.names)
        if kind and not flaw_in_config_name(name, (config.name for config in declared)):
            declared.append(DeclaredConfig(name, kind))
    return replace(location.shape, declared_configs=tuple(declared))


def with_further_columns(source: Source, shape: Shape) -> Shape:
    """Return the shape with each column declared that a config has beyond those of its kind."""
    columns = (
        column
        for config, files in source.configs.items()
        for column in further_columns(
            config, shape.kind_of(config).model, (file.schema for file in files.files)
        )
    )
    return replace(shape, columns=tuple(columns))


@dataclass
class _Survey(Totals):
    """What only the rows can tell. The further columns are counted by their config and their name."""

    keys_that_hold: Counter[str] = field(default_factory=Counter)
    """For each CIP labeller, the number of keys that follow it."""
    molecules: list[tuple[str, str]] = field(default_factory=list)
    """The molecules that rMD17 lacks, each with the elements of its first well-formed frame in a batch."""
    present: Counter[tuple[str, str]] = field(default_factory=Counter)
    aligned: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The number of rows whose list has an item for each conformer."""
    with_nulls: Counter[tuple[str, str]] = field(default_factory=Counter)


def _survey(batch: Batch, out: Recorder[_Survey]) -> None:
    rows, survey, shape = batch.rows, out.totals, batch.context.card.shape
    if shape.kind_of(rows.config).name == "chirality":
        survey.keys_that_hold.update({one: sum(keys_that_hold(batch, one)) for one in CIP_LABELLERS})
    for name in rows.value_counts("mol_type") if "frame_idx" in rows.model.types() else ():
        if MOLECULE_NAME.fullmatch(name or "") and name.lower() not in MOL_TYPES:
            frames = np.flatnonzero(to_mask(pc.equal(rows.column("mol_type"), name)) & batch.blocks.ok)
            survey.molecules += [
                (name, "".join(symbols_of(batch.blocks.elements(row)))) for row in frames[:1]
            ]
    for column in (column for column in shape.columns if column.config == rows.config):
        key, lists, is_present = (
            (column.config, column.name),
            rows.lists(column.name),
            rows.present(column.name),
        )
        survey.present[key] += int(np.count_nonzero(is_present))
        survey.with_nulls[key] += not is_present.all() or lists.values.null_count > 0
        if batch.traits.count and column.type.startswith("list"):
            is_aligned = is_present & (lists.lengths == rows.integers(batch.traits.count))
            survey.aligned[key] += int(np.count_nonzero(is_aligned))


SURVEY = Check(
    "files.survey",
    claim="",
    unit="rows",
    totals=_Survey,
    batch_step=_survey,
)
"""This rides along with the checks that `card` runs, so that each file is read once. It judges nothing."""


def usual_labeller(audit: Audit) -> str:
    """Return the CIP labeller that most keys follow."""
    return max(CIP_LABELLERS, key=audit.gathered(SURVEY).totals.keys_that_hold.__getitem__)


def _with_frames_paired(gathered: Gathered, shape: Shape) -> Shape:
    """Give each declared config of energies the config of frames that shares most molecules with it.

    Where several share as many, one whose name matches is preferred: `md22_frames` for `md22_energies`.
    """

    def molecules(config: str) -> set[str]:
        is_there = config in gathered.context.source.configs
        return set(gathered.index(config).rows.value_counts("mol_type")) if is_there else set()

    def paired(config: DeclaredConfig) -> DeclaredConfig:
        default = KINDS[config.like].frames
        if default is None or config.frames:
            return config
        own, namesake = molecules(config.name), config.name.replace("energies", "frames")
        best = max(
            shape.configs_like(default), key=lambda name: (len(own & molecules(name)), name == namesake)
        )
        return config if best == default else config._replace(frames=best)

    return replace(shape, declared_configs=tuple(map(paired, shape.declared_configs)))


def why_undeclared(source: Source) -> dict[str, str]:
    """Say for each config of the source that is still unknown why it could not be declared."""
    return {
        name: flaw_in_config_name(name, source.configs) or "its files do not have all columns of any kind"
        for name in undeclared_configs(source)
    }


def needed_shape(audit: Audit) -> tuple[Shape, dict[str, int]]:
    """Return the shape that fits the surveyed data, and the least value of each limit that the data needs.

    A value past what any card file may declare is left to the audit.
    """
    gathered = audit.gathered(SURVEY)
    shape, survey = _with_frames_paired(gathered, gathered.context.card.shape), gathered.totals
    needs: dict[str, list[int]] = {name: [] for name in LARGEST_LIMITS}
    for config in gathered.context.source.configs:
        rows = gathered.index(config).rows
        names = rows.table.schema.names
        if "n_conformers" in names:
            needs["conformers_per_row"] += np.unique(rows.integers("n_conformers")).tolist()
        if "shard" in names:
            needs["shards"] += (np.unique(rows.integers("shard")) + 1).tolist()
        if "en_id" in names:
            indices = (
                text for text in rows.value_counts("en_id") if text and text.isdecimal() and len(text) < 9
            )
            needs["stereoisomers_per_parent"] += [int(text) + 1 for text in indices]
    needed = {name: max((n for n in needs[name] if n <= LARGEST_LIMITS[name]), default=0) for name in needs}
    limits = {name: needed[name] for name, published in limits_of().items() if needed[name] > published}
    molecules: dict[str, tuple[str, str]] = {}
    for name, elements in survey.molecules:  # A card file cannot have two names that differ only in case.
        molecules.setdefault(name.lower(), (name, elements))
    columns = tuple(_as_surveyed(column, survey) for column in shape.columns)
    return replace(shape, **limits, molecules=tuple(molecules.values()), columns=columns), needed  # type: ignore[arg-type]


def _as_surveyed(column: DeclaredColumn, survey: _Survey) -> DeclaredColumn:
    """A list has an item for each conformer if most rows say so.

    A few lists that were cut short are then found by the audit, instead of being excused.
    """
    key = column.config, column.name
    return column._replace(
        per_conformer=survey.aligned[key] > survey.present[key] / 2, nullable=survey.with_nulls[key] > 0
    )
