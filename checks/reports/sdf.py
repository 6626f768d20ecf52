"""Write conformers with their findings as an SD file, for a 3D viewer."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from checks.engine.finding_log import FindingLog, findings_by_row
from checks.engine.results import Finding
from molblocks.scanner import scan
from schemas.loading.parts import plan_parts, read_span
from schemas.loading.rows import Place, Rows, Span
from schemas.loading.sd_reader import field_names, record_bounds, split_record, stored_records
from schemas.models import model_for
from schemas.sources.source import Source
from threedcs_common.output import atomic_write, printable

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
    own_fields: str = ""
    """The data fields that it had in an SD file."""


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
    for (file, _, _), table in filter(lambda pair: len(pair[1]), log.by_part(parts)):
        traits = model_for(file.config, file.shape).traits()
        first, last = pc.min_max(table["file_row"]).as_py().values()
        for rows in read_span(Span(file, first, last + 1), [*traits.key, traits.items]):
            if isinstance(rows, Rows):
                span = Span(file, rows.spans[0].start, rows.spans[-1].stop)
                records = list(stored_records(span))
                for index, findings in findings_by_row(table, span).items():
                    fields = _own_fields(records[index]) if records else ""
                    flagged = (one for one in conformers_of(rows, index, findings) if one.findings)
                    yield from (one._replace(own_fields=fields) for one in flagged)


def _own_fields(stored: bytes) -> str:
    """Return an SD record's fields. A record that is too faulty to show where they start gives none."""
    record = split_record(stored, *next(record_bounds(stored))[:2])
    fields = "" if record.fields == record.molblock else record.fields.decode(errors="replace")
    return fields.replace("\r\n", "\n").strip("\n")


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
    record += [conformer.own_fields, ""] if conformer.own_fields else []
    taken = {name.lower() for name in field_names(conformer.own_fields.encode())}
    for name, values in fields.items():
        if texts := [
            _inert(printable(str(value))) for value in values if value is not None and str(value).strip()
        ]:
            record += [f">  <{'3dcs_' * (name in taken)}{name}>", *texts, ""]
    return "\n".join([*record, "$$$$\n"])


def write_sdf(path: str | os.PathLike[str], conformers: Iterable[Conformer]) -> None:
    with atomic_write(path) as stream:
        for conformer in conformers:
            stream.write(_record(conformer).encode())
