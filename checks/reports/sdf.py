"""Write conformers with their findings as an SD file, for a 3D viewer."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import compress
from typing import NamedTuple

import pyarrow as pa

from checks.engine.audit import Audit
from checks.engine.finding_log import findings_by_row
from checks.engine.results import Finding
from molblocks.scanner import scan
from schemas.loading.parts import Excerpt, excerpts_of, plan_parts
from schemas.loading.rows import Place, Rows, Span
from schemas.loading.sd_reader import field_names, record_bounds, split_record, stored_records
from schemas.models import model_for
from schemas.sources.files import DataFile
from schemas.sources.supply import arriving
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
    """The conformer's original data fields, if it came from an SD file."""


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


def flagged_conformers(audit: Audit) -> Iterator[Conformer]:
    """Yield the conformers that have a finding, in dataset order."""
    configs = audit.plan.context.source.configs.values()
    with_blocks = (files for files in configs if model_for(files.config, files.shape).traits().mol_blocks)
    parts = [part for files in with_blocks for part in plan_parts(files)]
    is_unread = [_must_be_read(audit, part, table) for part, table in audit.log.by_part(parts)]
    with closing(arriving([part.file for part in compress(parts, is_unread)])) as files:
        for (part, table), must_be_read in zip(audit.log.by_part(parts), is_unread, strict=True):
            if not len(table):
                continue
            if must_be_read:
                excerpts = excerpts_of(next(files), sorted(table["file_row"].unique().to_pylist()))
            else:
                excerpts = audit.identity.extracts.get("flagged", part)
            yield from (one for excerpt in excerpts for one in _flagged_in(excerpt, part.file, table))


def _must_be_read(audit: Audit, part: Span, findings: pa.Table) -> bool:
    """Say whether the part has to be read again, because the audit did not keep all its flagged rows.

    A task keeps the rows that its own checks flag, but some checks report only when all tasks have ended.
    """
    extracts = audit.identity.extracts
    excerpts = extracts.get("flagged", part) if len(findings) and extracts.has("flagged", part) else ()
    taken = {row for excerpt in excerpts for row in excerpt.file_rows}
    return not taken.issuperset(findings["file_row"].unique().to_pylist())


def _flagged_in(excerpt: Excerpt, file: DataFile, findings: pa.Table) -> Iterator[Conformer]:
    span, rows = Span(file, excerpt.file_rows[0], excerpt.file_rows[-1] + 1), excerpt.rows_in(file)
    records, by_row = list(stored_records(span)), findings_by_row(findings, span)
    for index, row in enumerate(excerpt.file_rows):
        fields = _own_fields(records[row - span.start]) if records else ""
        flagged = (one for one in conformers_of(rows, index, by_row[row - span.start]) if one.findings)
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
