"""Read the manifest.csv of the published embeddings, and compare a file with its line in it."""

import csv
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from gce_eval.embeddings.array_files import FINGERPRINTS, SUFFIXES, UNNAMED, open_embeddings
from gce_eval.errors import warn
from schemas import CannotRun, InvalidData
from schemas.errors import listed
from schemas.sources.files import hash_file

# No document fixes how these cells are spelled, so `(5, 3)`, `5x3` and `arr_0:[5,3]` are all accepted.
_SHAPE = re.compile(r"(?<![\w.])\d+(?:\s*[x×,]\s*\d+)*(?![\w.])")
_DTYPE = re.compile(r"\b(?:f[248]|u?int(?:8|16|32|64)|i[1248]|float(?:16|32|64)|bool|half|single|double)\b")
_KEY = re.compile(r"\w[\w.-]*")
MANIFEST = "manifest.csv"


class ManifestLine(NamedTuple):
    line: int
    path: str
    sha256: str
    task: str
    model: str
    size: int | None
    keys: str
    shape: str
    dtype: str


def read_manifest(path: Path) -> list[ManifestLine]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        for delimiter in ",;\t":
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
            headers = ([re.sub(r"[ -]", "_", cell.lower()) for cell in row] for row in rows)
            header = next((names for names in headers if {"path", "sha256"} <= set(names)), None)
            if header and (entries := [_entry(reader.line_num, header, row) for row in rows]):
                return entries
    except (ValueError, csv.Error) as error:
        cause = (
            "it is not UTF-8 text" if isinstance(error, UnicodeError) else f"line {reader.line_num}: {error}"
        )
        raise CannotRun(f"cannot read {path}: {cause}") from error
    raise CannotRun(f"{path} needs a header line with the columns path and sha256, and a line for each file")


def _entry(line: int, header: list[str], row: list[str]) -> ManifestLine:
    if any(row[len(header) :]):
        raise ValueError(f"it has {len(row)} cells, but the header has {len(header)}")
    cell = dict.fromkeys(("path", "sha256"), "") | dict(zip(header, row, strict=False))
    path, size = PurePosixPath(cell["path"].replace("\\", "/")), cell.get("size_bytes", "")
    if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in cell["path"]:
        raise ValueError(f"the path {cell['path']!r:.80} does not lie inside the manifest's folder")
    if not re.fullmatch("[0-9a-fA-F]{64}", cell["sha256"]):
        raise ValueError(f"the sha256 {cell['sha256']!r:.80} is not 64 hexadecimal digits")
    if not re.fullmatch(r"([0-9]+(\.0)?)?", size):
        raise ValueError(f"size_bytes is {size!r:.80}, not a plain whole number")
    task, model, *_ = *path.parts, ""
    return ManifestLine(
        line,
        str(path),
        cell["sha256"].lower(),
        cell.get("task") or task,
        cell.get("model") or model,
        int(float(size)) if size else None,
        cell.get("keys") or cell.get("key", ""),
        cell.get("shape", ""),
        cell.get("dtype", ""),
    )


def disagreement(entry: ManifestLine, path: Path) -> str | None:
    """Describe the first way in which a file differs from its line, or return None if it agrees."""
    if not path.is_file():
        return "the file is missing"
    if entry.size not in (None, size := path.stat().st_size):
        return f"it has {size:,} bytes, but the manifest says {entry.size:,}"
    if (digest := hash_file(path)) != entry.sha256:
        return f"its SHA-256 is {digest}, but the manifest says {entry.sha256}"
    if path.suffix.lower() not in SUFFIXES or not (entry.keys or entry.shape or entry.dtype):
        return None
    try:
        _warn_if_misdescribed(entry, path)
    except InvalidData as error:
        return f"its SHA-256 is right, but {error.args[0]}"
    return None


def _warn_if_misdescribed(entry: ManifestLine, path: Path) -> None:
    """Compare the keys, shape and dtype. The bytes are known to be right, so a difference only warns."""
    with open_embeddings(path) as file:
        keys = [] if UNNAMED in file.keys else _KEY.findall(entry.keys)
        if absent := [key for key in keys if key not in file.keys]:
            warn("manifest-keys", f"{entry.path} has no entry {listed(absent)}, only {listed(file.keys)}")
            keys = []
        found = [file.describe(key) for key in keys or file.keys]
    # Fingerprints may be given by their count or their bits alone, and have no dtype of their own.
    bits = [shape for shape, dtype in found if dtype is FINGERPRINTS]
    shapes, dtypes = [shape for shape, _ in found], [getattr(dtype, "name", dtype) for _, dtype in found]
    accepted = [*shapes, *((size,) for shape in bits for size in shape)]
    stated = [tuple(map(int, re.findall(r"\d+", text))) for text in _SHAPE.findall(entry.shape.lower())]
    if not set(stated) <= set(accepted):
        warn("manifest-shape", f"{entry.path} has the shape {listed(shapes)}, not {entry.shape}")
    if not bits and not {np.dtype(text).name for text in _DTYPE.findall(entry.dtype.lower())} <= set(dtypes):
        warn("manifest-dtype", f"{entry.path} has the dtype {listed(dtypes)}, not {entry.dtype}")
