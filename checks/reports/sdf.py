"""Write conformers with their findings as an SD file, for a 3D viewer."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from checks.engine.finding_log import FindingLog, findings_in
from checks.engine.results import Finding
from checks.engine.spill import SpilledTables, packed
from molblocks.scanner import scan
from schemas.loading.parts import plan_parts, read_span
from schemas.loading.rows import Place, Rows, Span
from schemas.models import model_for
from schemas.sources.source import Source
from schemas.support.output import atomic_write, printable

Findings = Sequence[tuple[str, Finding]]
"""A list of findings, each with the id of its check."""

NO_ATOMS = ["  0  0  0  0  0  0  0  0  0  0999 V2000", "M  END"]
HEADER = ["  3dcs-chk          3D", ""]


class Conformer(NamedTuple):
    place: Place
    number: int
    molblock: str | None
    """The block's text, or None if it is too faulty for other programs to read."""
    findings: Findings


def conformers_of(rows: Rows, index: int, findings: Findings) -> Iterator[Conformer]:
    """Yield one row's conformers. A finding about the whole row is given to each of them."""
    starts, texts = rows.lists(rows.model.traits().items)
    blocks = scan(texts[starts[index] : starts[index + 1]], any_conformer=rows.model.traits().any_conformer)
    for number in range(len(blocks)):
        is_readable = blocks.ok[number] or (
            number in blocks.problems and blocks.problems[number].code == "flat"
        )
        own = [(check, finding) for check, finding in findings if finding.conformer in (None, number)]
        yield Conformer(rows.place(index), number, blocks.text(number) if is_readable else None, own)


def flagged_conformers(source: Source, log: FindingLog) -> Iterator[Conformer]:
    """Yield the conformers that have a finding, in dataset order. Only the parts that have one are read."""
    parts = [
        part
        for config, files in source.configs.items()
        if model_for(config, files.shape).traits().mol_blocks
        for part in plan_parts(files)
    ]
    row = pc.field("file_row")
    for (file, _, _), table in _findings_by_part(parts, log):
        traits = model_for(file.config, file.shape).traits()
        first, last = pc.min_max(table["file_row"]).as_py().values()
        for rows in read_span(Span(file, first, last + 1), [*traits.key, traits.items]):
            if isinstance(rows, Rows):
                at = rows.spans[0].start
                by_row = _by_row(table.filter((row >= at) & (row < at + len(rows))))
                for file_row in sorted(by_row):
                    yield from (
                        one for one in conformers_of(rows, file_row - at, by_row[file_row]) if one.findings
                    )


def _findings_by_part(parts: Sequence[Span], log: FindingLog) -> Iterator[tuple[Span, pa.Table]]:
    """Yield each part that has findings, with them. The log is read once, and sorted on disk."""
    numbers_by_file = defaultdict(list)
    for number, part in enumerate(parts):
        numbers_by_file[part.file.name.encode(errors="backslashreplace").decode()].append(number)
    spilled, pieces_by_part = SpilledTables(), defaultdict(list)
    for table in log.tables(pc.field("file_row").is_valid()):
        positions = defaultdict(list)
        for position, (name, row) in enumerate(
            zip(table["file"].to_pylist(), table["file_row"].to_pylist(), strict=True)
        ):
            numbers = numbers_by_file.get(name, [])
            if (which := bisect_right(numbers, row, key=lambda number: parts[number].stop)) < len(numbers):
                positions[numbers[which]].append(position)
        for number, own in positions.items():
            pieces_by_part[number].append(len(spilled))
            spilled.append(packed(table.take(own), "zstd"))
    for number in sorted(pieces_by_part):
        yield parts[number], pa.concat_tables([spilled[piece] for piece in pieces_by_part[number]])


def _by_row(table: pa.Table) -> Mapping[int, Findings]:
    by_row = defaultdict(list)
    for check, finding in findings_in(table):
        by_row[finding.file_row or 0].append((check, finding))
    return by_row


def _inert(line: str) -> str:
    """Indent a line of the data's text if it would otherwise end the record or start a field."""
    return f" {line}" if line.startswith(("$$$$", ">")) else line


def _record(conformer: Conformer) -> str:
    place, lines = conformer.place, (conformer.molblock or "").replace("\r\n", "\n").rstrip().split("\n")
    title = (
        f"{place.config}_row{place.file_row if place.row is None else place.row}_conformer{conformer.number}"
    )
    record = [title, *HEADER, *(map(_inert, lines[3:]) if conformer.molblock else NO_ATOMS)]
    fields: dict[str, Sequence[object]] = {
        name: [getattr(place, name)] for name in ("config", "key", "row", "file")
    }
    fields["conformer"] = [conformer.number]
    fields["findings"] = [
        f"{'waived' if found.waiver else found.level} {check} {found.code}: {found.message}"
        for check, found in conformer.findings
    ]
    fields["codes"] = [" ".join(dict.fromkeys(found.code for _, found in conformer.findings))]
    for name, values in fields.items():
        if texts := [
            _inert(printable(str(value))) for value in values if value is not None and str(value).strip()
        ]:
            record += [f">  <{name}>", *texts, ""]
    return "\n".join([*record, "$$$$\n"])


def write_sdf(path: str | os.PathLike[str], conformers: Iterable[Conformer]) -> None:
    with atomic_write(path) as stream:
        for conformer in conformers:
            stream.write(_record(conformer).encode())
