"""`--table` and `--keep`: give each conformer a verdict, and write the verdicts or the records that pass.

A duplicate is known only at the end of a run, so the files are read a second time, beside the run's findings.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from checks.engine.audit import Audit
from checks.engine.batch import Batch
from checks.engine.finding_log import findings_by_row
from checks.engine.results import Finding
from checks.rules.shared.geometry import SHAPED
from checks.rules.shared.shape_rules import SHAPE_CODES, measure_shapes
from schemas.loading.conformer_files import CONFIG, ConformerFiles
from schemas.loading.parts import Lost, plan_parts, read_span
from schemas.loading.rows import Span
from schemas.loading.sd_reader import stored_records
from threedcs_common.errors import CannotRun
from threedcs_common.output import atomic_write, spreadsheet_safe

SCHEMA = pa.schema(
    {"file": pa.string(), "row": pa.int64(), "conformer": pa.int64()}
    | dict.fromkeys(("key", "verdict", "codes"), pa.string())
    | dict.fromkeys(SHAPE_CODES, pa.float64())
)


def refuse_other_formats(table: Path | None, keep: Path | None) -> None:
    for flag, path, endings in (("--table", table, (".csv", ".parquet")), ("--keep", keep, (".sdf", ".sd"))):
        if path and path.suffix.lower() not in ("", *endings):
            raise CannotRun(f"{flag} {path}: the name must end in {' or '.join(endings)}")


def write_verdicts(audit: Audit, opened: ConformerFiles, table: Path | None, keep: Path | None) -> None:
    context = audit.plan.context
    with ExitStack() as files:
        write_lines = files.enter_context(_table_writer(table)) if table else None
        kept = files.enter_context(atomic_write(keep)) if keep else None
        for part, findings in audit.log.by_part(plan_parts(context.source.configs[CONFIG])):
            for rows in read_span(part):
                if isinstance(rows, Lost):
                    opened.refuse_if_changed([part.file])
                    if write_lines:
                        write_lines(_lines_of_lost_rows(rows))
                    continue
                batch, span = Batch(context, rows), Span(part.file, rows.spans[0].start, rows.spans[-1].stop)
                records = list(stored_records(span)) if kept else []
                # We check after reading and before writing, because output to a pipe cannot be taken back.
                opened.refuse_if_changed([part.file])
                verdicts, codes = _judge(batch, findings_by_row(findings, span))
                if write_lines:
                    lines = [_lines(batch, span, verdicts, codes), _lines_of_empty_rows(batch, span)]
                    write_lines(pa.concat_tables(lines).sort_by("row"))
                if kept:
                    for block in (block for block, verdict in enumerate(verdicts) if verdict == "pass"):
                        kept.write(records[block] if records else _as_record(batch.blocks.text(block)))


def _as_record(molblock: str) -> bytes:
    return f"{molblock.rstrip()}\n$$$$\n".encode()


def _judge(batch: Batch, by_row: Mapping[int, Sequence[tuple[str, Finding]]]) -> tuple[list[str], list[str]]:
    """Return the verdict of each conformer, and the codes of its findings that are not waived."""
    is_examined, fails = batch.usable.copy(), np.zeros(len(batch.blocks), np.bool_)
    damage = batch.rows.spans[0].file.damage
    if damage and damage.code == "damaged":  # A failed checksum casts doubt on every record before it.
        is_examined[:] = False
    codes: list[dict[str, None]] = [{} for _ in fails]
    for row, findings in by_row.items():
        for _, finding in findings:
            of_row = range(batch.starts[row], batch.starts[row + 1])
            onwards = of_row[finding.conformer or 0 :]
            own = of_row if finding.conformer is None else onwards[:1]
            if finding.code == "no-bonds":
                is_examined[own] = False
            # The row's later conformers were not compared with the SMILES either.
            elif finding.code == "unreadable":
                is_examined[onwards] = False
            for block in () if finding.waiver else own:
                codes[block][finding.code] = None
                fails[block] |= finding.level == "error" or batch.context.strict
    verdicts = np.where(fails, "fail", np.where(is_examined, "pass", "unexamined"))
    return verdicts.tolist(), [" ".join(own) for own in codes]


def _lines(batch: Batch, span: Span, verdicts: list[str], codes: list[str]) -> pa.Table:
    rules = measure_shapes(batch.blocks, batch.blocks.molecules, SHAPED, every_value=True).rules
    columns = {
        "file": [span.file.name_as_text] * len(verdicts),
        "row": span.start + batch.owners,
        "conformer": batch.conformers,
        "key": batch.rows.keys.take(batch.owners),
        "verdict": verdicts,
        "codes": codes,
    }
    values = {code: pa.array(rule.values.round(4), from_pandas=True) for code, rule in rules.items()}
    return pa.table(columns | values, SCHEMA)


def _lines_of_empty_rows(batch: Batch, span: Span) -> pa.Table:
    same = {"file": span.file.name_as_text, "verdict": "fail", "codes": "no-conformers"}
    rows = np.flatnonzero(np.diff(batch.starts) == 0).tolist()
    lines = [same | {"row": span.start + row, "key": batch.rows.keys[row].as_py()} for row in rows]
    return pa.Table.from_pylist(lines, SCHEMA)


def _lines_of_lost_rows(lost: Lost) -> pa.Table:
    same = {"file": lost.span.file.name_as_text, "verdict": "unexamined", "codes": lost.damage.code}
    return pa.Table.from_pylist(
        [same | {"row": row} for row in range(lost.span.start, lost.span.stop)], SCHEMA
    )


@contextmanager
def _table_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    is_parquet = path.suffix.lower() == ".parquet"

    def write(lines: pa.Table) -> None:
        for name in () if is_parquet else ("file", "key"):
            safe = [text and spreadsheet_safe(text) for text in lines[name].to_pylist()]
            lines = lines.set_column(SCHEMA.get_field_index(name), name, pa.array(safe, pa.string()))
        if len(lines):
            writer.write_table(lines)

    with (
        atomic_write(path) as stream,
        (pq.ParquetWriter if is_parquet else pyarrow.csv.CSVWriter)(stream, SCHEMA) as writer,
    ):
        yield write
