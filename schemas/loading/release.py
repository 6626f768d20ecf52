"""The public loaders, which validate every row that they return."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from schemas.errors import InvalidData
from schemas.loading.content import Undecodable, config_digest
from schemas.loading.groups import MAX_BATCH_ROWS
from schemas.loading.parts import Lost, plan_parts, read_index, read_span
from schemas.loading.rows import Place, Rows, Span, place_in, type_faults_of
from schemas.models import extended, model_for
from schemas.models.rotation import RotationWithGlobalOffsets
from schemas.precision import REMEDY
from schemas.shape import Shape
from schemas.sources import locate_with_card
from schemas.sources.files import hash_or_refuse
from schemas.sources.served import order_risks
from schemas.sources.source import ConfigFiles, Location, Source
from schemas.validation.base import Model
from schemas.validation.columns import Lists, owners_and_positions, to_mask
from schemas.validation.failures import rules_of
from schemas.validation.types import type_name
from threedcs_common.errors import CannotRun, unknown

Names = Iterable[str] | None


def open_release(source: str | os.PathLike[str], card: str | os.PathLike[str] | None = None) -> "Release":
    """Open a folder, a file or `OWNER/NAME[@REVISION]`. A config is fetched and checked when first read.

    `card` gives the revision's further configs, limits, molecules and columns; its figures are not compared.
    By default, it is the card file that the release carries, or else the published one.
    """
    return Release(locate_with_card(source, card)[0])


class Release:
    """A release whose methods validate the rows against their model. The card's totals are not checked.

    A breach raises `InvalidData`, unless `allow` names its check id. The rules on a list, a MolBlock or a
    declared column apply when that column is read. All others apply before the first row is returned.
    """

    def __init__(self, location: Location) -> None:
        self._location, self._shape = location, location.shape
        self._sources: dict[str, Source] = {}
        self._hashes: dict[tuple[Path, str], str] = {}
        self._validated: tuple[str, frozenset[str], Rows] | None = None

    @property
    def commit(self) -> str | None:
        """The commit of a source on the Hub or in the Hub's cache, and None for any other."""
        return self._location.commit

    def table(self, config: str, columns: Names = None, allow: Names = None) -> pa.Table:
        """Return a config's rows in the card's types. By default, every column but the MolBlocks is read."""
        model = self._model(config)
        names = _columns(model, columns)
        schema = pa.schema({name: model.types()[name] for name in names})
        return pa.Table.from_batches(self.batches(config, names, allow), schema)

    def batches(self, config: str, columns: Names = None, allow: Names = None) -> Iterator[pa.RecordBatch]:
        """Return the same rows as `table`, as a stream of batches of a few megabytes."""
        model, allowed = self._model(config), _allowed(allow, self._shape)
        names, rows = _columns(model, columns), self._index(model.traits().name, allowed)
        lists = set(model.columns_read_whole()) - set(model.index_columns())
        enforce(rows, [name for name in names if name in lists], allowed)
        if set(names) <= set(model.columns_read_whole()):
            return (batch for batch in _in_card_types(rows, names, allowed).to_batches(MAX_BATCH_ROWS))
        return (
            batch for part in self.parts(rows.config, allowed) for batch in read_part(part, names, allowed)
        )

    def flat_index(self, config: str, allow: Names = None) -> pa.Table:
        """Return the `key` and `conformer` of each row of a flat embedding array, in the array's order."""
        traits = self._model(config).traits()
        if not (traits.mol_blocks and traits.count):
            raise CannotRun(
                f"{traits.name} has no flat order: its embeddings are stored per molecule, by frame_idx"
            )
        rows = self._index(traits.name, _allowed(allow, self._shape))
        owners, conformers = owners_and_positions(rows.integers(traits.count))
        return pa.table({"key": rows.keys.take(owners), "conformer": conformers})

    def energies(self, allow: Names = None, config: str = "traj_energies") -> dict[str, NDArray[np.float64]]:
        """Return each molecule's energies in kcal/mol, by frame."""
        table = self.table(config, ["mol_type", "energies"], allow)
        return {
            mol_type: np.array([] if values.values is None else values.values, np.float64)
            for mol_type, values in zip(table["mol_type"].to_pylist(), table["energies"], strict=True)
        }

    def digest(self, config: str) -> str:
        """Return the SHA-256 of the SHA-256s of a config's files, written one to a line and in order."""
        files = self._open(self._shape.config_named(config)).files
        return hashlib.sha256("".join(f"{self._hash(file.path)}\n" for file in files).encode()).hexdigest()

    def content_digest(self, config: str) -> str:
        """Return a digest of the config's rows and their order, whatever files and encoding hold them.

        This reads every row. The rows need not be valid, but no file may be missing or unreadable.
        """
        files = self._open(self._shape.config_named(config))
        for fault in (fault for fault in files.faults if fault.code == "missing-file"):
            raise _invalid("files.complete", fault.code, fault.message, Place(files.config))
        try:
            return config_digest(self._sources[files.config], files.config)
        except Undecodable as error:
            raise _invalid("files.readable", "damaged", str(error), Place(files.config)) from None

    def parts(self, config: str, allow: Names = None) -> list[Span]:
        """Check the rules across rows, and return the ranges of rows that `read_part` takes."""
        self._index(config, _allowed(allow, self._shape))
        return plan_parts(self._open(config))

    def check_offsets(self, *, global_offsets: bool) -> None:
        """Enforce `rotation.offsets` alone, for the evaluator's --offset-mode."""
        rows = self._index("rotation", frozenset(["rotation.offsets"]))
        if global_offsets:
            rows = replace(rows, model=extended(RotationWithGlobalOffsets, "rotation", self._shape))
        enforce(rows, ["offset"], frozenset())

    def _model(self, config: str) -> type[Model]:
        return model_for(self._shape.config_named(config), self._shape)

    def _hash(self, path: Path, algorithm: str = "sha256") -> str:
        # A local file may change while the release is open.
        if not self._location.is_remote or (path, algorithm) not in self._hashes:
            self._hashes[path, algorithm] = hash_or_refuse(path, algorithm)
        return self._hashes[path, algorithm]

    def _open(self, config: str) -> ConfigFiles:
        if config not in self._sources:
            source = self._location.open([config])
            for file in (*source.unidentified, *source.files):
                if file.damage and (file.config or config not in source.configs):
                    raise _invalid("files.readable", *file.damage, Place(config, file.name))
            if config not in source.configs:
                raise CannotRun(f"{source.label} holds no {config} data")
            self._sources[config] = source
        return self._sources[config].configs[config]

    def _index(self, config: str, allowed: frozenset[str]) -> Rows:
        """Return a config's index columns, once its files and the rules across rows have been checked."""
        if self._validated and self._validated[0] == config and self._validated[1] <= allowed:
            return self._validated[2]
        files = self._open(config)
        self._check_files(files, allowed)
        for risk in () if "files.metadata" in allowed else order_risks(self._sources[config], config):
            if risk.kind == "rows":
                raise _invalid("files.metadata", "served-differently", risk.message, Place(config))
            warnings.warn(f"{config}: {risk.message}", stacklevel=1)
        rows, lost = read_index(files)
        for piece in lost:
            raise _unreadable(piece)
        enforce(rows, rows.model.index_columns(), allowed)
        self._validated = config, allowed, rows
        return rows

    def _check_files(self, files: ConfigFiles, allowed: frozenset[str]) -> None:
        config = files.config
        for fault in () if "files.complete" in allowed else files.faults:
            raise _invalid("files.complete", fault.code, fault.message, Place(config))
        for file in files.files:
            place = Place(config, file.name)
            for type_fault in () if f"{config}.schema" in allowed else type_faults_of(file):
                if not type_fault.is_usable:
                    raise _invalid(f"{config}.schema", type_fault.code, type_fault.message, place)
            # The Hub client does not hash what it downloads.
            must_hash = self._location.is_remote and "files.checksum" not in allowed
            for digest in file.digests if must_hash else ():
                if (found := self._hash(file.path, digest.algorithm)) != digest.value:
                    raise _invalid("files.checksum", "mismatch", digest.mismatch(found, file.path), place)


def read_part(part: Span, columns: Names = None, allow: Names = None) -> Iterator[pa.RecordBatch]:
    """Yield the validated batches of one of `Release.parts`. This works in any process."""
    model, allowed = model_for(part.file.config, part.file.shape), _allowed(allow, part.file.shape)
    names = _columns(model, columns)
    large = [name for name in names if name not in model.index_columns()]
    for rows in read_span(part, [*model.index_columns(), *large]):
        if isinstance(rows, Lost):
            raise _unreadable(rows)
        enforce(rows.without_text(), large, allowed)
        yield from _in_card_types(rows, names, allowed).to_batches()


def enforce(rows: Rows, columns: Sequence[str], allowed: frozenset[str]) -> None:
    """Raise on the first row that breaks a rule on these columns."""
    rules = [rule for rule in rules_of(rows.model) if not rule.warns and rows.check_id(rule) not in allowed]
    broken = [failure for failure in rows.failures(rules, columns) if failure.broken.any()]
    if broken:
        # Within one row, a bad value is reported in preference to the faults that follow from it.
        first = min(broken, key=lambda one: (one.broken.argmax(), one.rule.name != "schema"))
        failed = next(first.rows())
        check = rows.check_id(first.rule)
        remedy = f"; {REMEDY}" if check == "traj_energies.float64" else ""
        raise _invalid(check, failed.code, rows.message(failed) + remedy, rows.place(failed.row))


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _columns(model: type[Model], columns: Names) -> list[str]:
    if columns is None:
        return [name for name in model.types() if name != model.traits().mol_blocks]
    names = _listed(columns)
    for name in names:
        if name not in model.types():
            hint = unknown(f"{model.traits().name} column", name, model.types())
            raise CannotRun(f"{hint} (a further column is declared in the card file)")
    return names


def _allowed(allow: Names, shape: Shape) -> frozenset[str]:
    ids = _listed(allow or ())
    known = {"files.complete", "files.checksum", "files.metadata"}
    known |= {
        f"{config}.{rule.name}" for config in shape.configs for rule in rules_of(model_for(config, shape))
    }
    for check in ids:
        if check not in known:
            raise CannotRun(unknown("check id for `allow`", check, sorted(known)))
    return frozenset(ids)


def _in_card_types(rows: Rows, names: Sequence[str], allowed: frozenset[str]) -> pa.Table:
    """Cast these columns to the card's types, and raise `InvalidData` if that would change a value."""
    check, arrays = f"{rows.config}.schema", {}
    for name in names:
        wide = rows.column(name)
        narrow = arrays[name] = wide.cast(rows.model.types()[name], safe=False)
        if narrow.type == wide.type or check in allowed:
            continue
        owners = np.arange(len(rows))
        while pa.types.is_list(wide.type):
            owners, wide, narrow = owners[Lists.of(wide).owners], wide.flatten(), narrow.flatten()
        if (lost := to_mask(pc.not_equal(narrow.cast(wide.type), wide))).any():
            message = f"{name} has values that the card's {type_name(narrow.type)} cannot hold"
            raise _invalid(check, "wrong-width", message, rows.place(int(owners[lost.argmax()])))
    return pa.table(arrays)


def _unreadable(lost: Lost) -> InvalidData:
    return _invalid("files.readable", *lost.damage, place_in(lost.span.file, lost.span.start))


def _invalid(check: str, code: str, message: str, place: Place) -> InvalidData:
    where = place.name if place.file_row is not None else place.file
    heading = " ".join(filter(None, (place.config, where, place.key and f"({place.key:.120})")))
    return InvalidData(
        f"{heading}: {message}",
        check=check,
        code=code,
        config=place.config,
        file=place.file,
        row=place.row,
        key=place.key,
    )
