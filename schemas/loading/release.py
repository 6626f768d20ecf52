"""The validated loaders."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from schemas.column_types import arrow_schema
from schemas.configs import COLUMNS, MOLBLOCK_COLUMN, config_named, narrow_columns
from schemas.errors import CannotRun, InvalidData, unknown
from schemas.loading.parts import MAX_BATCH_ROWS, Lost, plan_parts, read_narrow, read_span
from schemas.loading.rows import Place, Rows, Span, place_in, to_mask
from schemas.precision import REMEDY
from schemas.rules import RULES
from schemas.rules.rule import Rule
from schemas.sources import locate
from schemas.sources.files import hash_file
from schemas.sources.source import ConfigFiles, Location
from schemas.validation import apply_rules

Names = Iterable[str] | None
ALLOWABLE = sorted({rule.check for rule in RULES} | {"files.complete", "files.checksum"})


def open_release(source: str | os.PathLike[str]) -> "Release":
    """Open a folder, a file or `OWNER/NAME[@REVISION]`. A config is fetched and checked when first read."""
    return Release(locate(source))


class Release:
    """A release whose every reader enforces the rules on columns, though not the card's totals.

    A breach raises `InvalidData`, unless `allow` names its check id. Rules on a list or MolBlock column
    apply when that column is read; all others, before the first row is returned.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._files: dict[str, ConfigFiles] = {}
        self._hashed: set[str] = set()
        self._validated: tuple[str, frozenset[str], Rows] | None = None

    @property
    def commit(self) -> str | None:
        """For a source on the Hub or in its cache."""
        return self._location.commit

    def table(self, config: str, columns: Names = None, allow: Names = None) -> pa.Table:
        """The rows in the card's types. Without `columns`: every column but the MolBlocks."""
        config = config_named(config)
        names = _columns(config, columns)
        schema = pa.schema([arrow_schema(config).field(name) for name in names])
        return pa.Table.from_batches(self.batches(config, names, allow), schema)

    def batches(self, config: str, columns: Names = None, allow: Names = None) -> Iterator[pa.RecordBatch]:
        """`table`, streamed in batches of a few megabytes."""
        config, allowed = config_named(config), _allowed(allow)
        names, rows = _columns(config, columns), self._narrow(config, allowed)
        if set(names) <= set(narrow_columns(config)):
            return (batch for batch in _in_card_types(rows, names, allowed).to_batches(MAX_BATCH_ROWS))
        return (batch for part in self.parts(config, allowed) for batch in read_part(part, names, allowed))

    def flat_index(self, config: str, allow: Names = None) -> pa.Table:
        """`key` and `conformer` for each row of a flat embedding array of `chirality` or `rotation`."""
        config = config_named(config)
        if "n_conformers" not in COLUMNS[config]:
            raise CannotRun(
                f"{config} has no flat order: its embeddings are stored per molecule, by frame_idx"
            )
        rows = self._narrow(config, _allowed(allow))
        counts = rows.integers("n_conformers")
        owners = np.repeat(np.arange(len(rows)), counts)
        conformers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        return pa.table({"key": rows.column("key").take(owners), "conformer": conformers})

    def energies(self, allow: Names = None) -> dict[str, NDArray[np.float64]]:
        """Each molecule's energies in kcal/mol, by frame."""
        table = self.table("traj_energies", ["mol_type", "energies"], allow)
        return {
            mol_type: np.array([] if values.values is None else values.values, np.float64)
            for mol_type, values in zip(table["mol_type"].to_pylist(), table["energies"], strict=True)
        }

    def digest(self, config: str) -> str:
        """Names a config's bytes: the SHA-256 of its files' SHA-256s, one a line, in row order."""
        files = self._open(config_named(config)).files
        try:
            return hashlib.sha256("".join(f"{hash_file(file.path)}\n" for file in files).encode()).hexdigest()
        except OSError as error:
            raise CannotRun(f"cannot read {error.filename}: {error.strerror}") from None

    def parts(self, config: str, allow: Names = None) -> list[Span]:
        """Internal: ranges of rows for `read_part`, once the rules across rows hold."""
        self._narrow(config, _allowed(allow))
        return plan_parts(self._open(config))

    def _open(self, config: str) -> ConfigFiles:
        if config not in self._files:
            source = self._location.open([config])
            for file in (*source.unidentified, *source.files):
                if file.damage and (file.config or config not in source.configs):
                    raise _invalid("files.readable", *file.damage, Place(config, file.name))
            if config not in source.configs:
                raise CannotRun(f"{source.label} holds no {config} data")
            self._files[config] = source.configs[config]
        return self._files[config]

    def _narrow(self, config: str, allowed: frozenset[str]) -> Rows:
        if self._validated and self._validated[0] == config and self._validated[1] <= allowed:
            return self._validated[2]
        files = self._open(config)
        self._check_files(files, allowed)
        rows, lost = read_narrow(files)
        for piece in lost:
            raise _unreadable(piece)
        _enforce(rows, _rules(rows, allowed))
        self._validated = config, allowed, rows
        return rows

    def _check_files(self, files: ConfigFiles, allowed: frozenset[str]) -> None:
        config = files.config
        for fault in () if "files.complete" in allowed else files.faults:
            raise _invalid("files.complete", fault.code, fault.message, Place(config))
        for file in files.files:
            place = Place(config, file.name)
            for type_fault in () if f"{config}.schema" in allowed else file.type_faults:
                if not type_fault.is_usable:
                    raise _invalid(f"{config}.schema", type_fault.code, type_fault.message, place)
            # The Hub client does not hash what it downloads.
            if self._location.is_remote and "files.checksum" not in allowed and file.name not in self._hashed:
                for digest in file.digests:
                    if (found := hash_file(file.path, digest.algorithm)) != digest.value:
                        message = f"it hashes to {found}, but {digest.origin} says {digest.value}"
                        remedy = f"delete {file.path.resolve()} and download it again"
                        raise _invalid("files.checksum", "mismatch", f"{message}; {remedy}", place)
                self._hashed.add(file.name)


def read_part(part: Span, columns: Names = None, allow: Names = None) -> Iterator[pa.RecordBatch]:
    """Internal: validated batches of one of `Release.parts`, in any process."""
    config, allowed = part.file.config, _allowed(allow)
    names, narrow = _columns(config, columns), narrow_columns(config)
    for rows in read_span(part, list(dict.fromkeys([*narrow, *names]))):
        if isinstance(rows, Lost):
            raise _unreadable(rows)
        _enforce(
            rows.without_text(), [rule for rule in _rules(rows, allowed) if set(rule.needs) - set(narrow)]
        )
        yield from _in_card_types(rows, names, allowed).to_batches()


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _columns(config: str, columns: Names) -> list[str]:
    if columns is None:
        return [name for name in COLUMNS[config] if name != MOLBLOCK_COLUMN.get(config)]
    names = _listed(columns)
    for name in names:
        if name not in COLUMNS[config]:
            raise CannotRun(unknown(f"{config} column", name, COLUMNS[config]))
    return names


def _allowed(allow: Names) -> frozenset[str]:
    ids = _listed(allow or ())
    for check in ids:
        if check not in ALLOWABLE:
            raise CannotRun(unknown("check id for `allow`", check, ALLOWABLE))
    return frozenset(ids)


def _rules(rows: Rows, allowed: frozenset[str]) -> list[Rule]:
    present = set(rows.table.schema.names)
    return [
        rule
        for rule in RULES
        if rule.config == rows.config
        and not rule.advisory
        and rule.check not in allowed
        and set(rule.needs) <= present
    ]


def _enforce(rows: Rows, rules: Sequence[Rule]) -> None:
    """Raise on the first broken row."""
    broken = [
        (int(np.argmax(judgement.broken)), rule, judgement)
        for rule, judgement in (apply_rules(rows, rules) if rules else {}).items()
        if judgement.broken.any()
    ]
    if broken:
        row, rule, judgement = min(broken, key=lambda entry: entry[0])
        breach = judgement.explain(row)
        remedy = f"; {REMEDY}" if rule.check == "traj_energies.float64" else ""
        raise _invalid(rule.check, breach.code, breach.message + remedy, rows.place(row))


def _in_card_types(rows: Rows, names: Sequence[str], allowed: frozenset[str]) -> pa.Table:
    check = f"{rows.config}.schema"
    if "torsion_deg" in names and check not in allowed:
        angles = rows.lists("torsion_deg")
        lost = to_mask(pc.not_equal(angles.values.cast(pa.float32(), safe=False), angles.values))
        if lost.any():
            message = "torsion_deg is float64, with values that the card's float32 cannot hold"
            raise _invalid(check, "wrong-width", message, rows.place(int(angles.owners[lost.argmax()])))
    schema = arrow_schema(rows.config)
    return pa.table({name: rows.table[name].cast(schema.field(name).type, safe=False) for name in names})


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
