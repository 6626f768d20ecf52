"""The toolkit's output files."""

import csv
import io
import json
import math
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow.parquet as pq

from gce_eval.plan import Scores
from schemas.support.output import atomic_write, spreadsheet_safe


def write_results(task: str, model: str, scores: Scores, config: dict[str, Any], folder: Path) -> None:
    """No file takes its place until all three are written, so a full disk leaves an earlier run whole."""
    with ExitStack() as drafts:

        def draft(name: str) -> BinaryIO:
            return drafts.enter_context(atomic_write(folder / name))

        _put(draft("config.json"), json.dumps(config, indent=2) + "\n")
        _put(draft("summary.csv"), _csv({"model": model} | row for row in scores.summary.to_pylist()))
        if task == "rotation":
            pq.write_table(scores.rows, draft(f"{model}_per_key.parquet"), row_group_size=1 << 18)
        elif task == "chirality":
            records = [r | {"k_unsup": _whole(r["k_unsup"])} for r in scores.rows.to_pylist()]
            _put(draft(f"{model}_per_molecule.json"), json.dumps(records, indent=2) + "\n")
        else:
            windows = (list(row.items()) for row in scores.rows.to_pylist())
            lines = (
                dict(w[:3], model=model, metric=name, value=value) for w in windows for name, value in w[3:]
            )
            _put(draft("details.csv"), _csv(lines))


def _put(stream: BinaryIO, text: str) -> None:
    stream.write(text.encode())
    stream.flush()


def _whole(value: float) -> float:
    return value if math.isnan(value) else int(value)


def _csv(rows: Iterable[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for number, row in enumerate(rows):
        if number == 0:
            writer.writerow(row)
        writer.writerow(
            spreadsheet_safe(v) if isinstance(v, str) else "" if math.isnan(v) else v for v in row.values()
        )
    return text.getvalue()
