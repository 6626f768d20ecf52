"""`gce-eval verify`: read the manifest.csv of the published embeddings, and compare the files with it."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from gce_eval.embeddings.array_files import FINGERPRINTS, SUFFIXES, UNNAMED, open_embeddings
from gce_eval.messages import say, show_table, warn
from schemas import CannotRun, InvalidData
from schemas.sources import is_hub_id
from schemas.sources.files import hash_file
from schemas.sources.hub.repo import pin
from threedcs_common.errors import listed
from threedcs_common.progress import showing_progress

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
    except UnicodeError as error:
        raise CannotRun(f"cannot read {path}: it is not UTF-8 text") from error
    except (ValueError, csv.Error) as error:
        raise CannotRun(f"cannot read {path}: line {reader.line_num}: {error}") from error
    raise CannotRun(f"{path} needs a header line with the columns path and sha256, and a line for each file")


def _entry(line: int, header: list[str], row: list[str]) -> ManifestLine:
    if any(row[len(header) :]):
        raise ValueError(f"it has {len(row)} cells, but the header has {len(header)}")
    cell = defaultdict(str, zip(header, row, strict=False))
    path, size = PurePosixPath(cell["path"].replace("\\", "/")), cell["size_bytes"]
    if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in cell["path"]:
        raise ValueError(f"the path {cell['path']!r:.80} does not lie inside the manifest's folder")
    if not re.fullmatch("[0-9a-fA-F]{64}", cell["sha256"]):
        raise ValueError(f"the sha256 {cell['sha256']!r:.80} is not 64 hexadecimal digits")
    if not re.fullmatch(r"([0-9]+(\.0)?)?", size):
        raise ValueError(f"size_bytes is {size!r:.80}, not a plain whole number")
    task, model, *_ = *path.parts, ""
    task, model, size_bytes = cell["task"] or task, cell["model"] or model, int(float(size)) if size else None
    about_arrays = cell["keys"] or cell["key"], cell["shape"], cell["dtype"]
    return ManifestLine(line, str(path), cell["sha256"].lower(), task, model, size_bytes, *about_arrays)


def _disagreement(entry: ManifestLine, path: Path) -> str | None:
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


def verify_files(source: str, task: str | None, model: str | None) -> bool:
    """Print a report on the files of this task and model, or on all files. Return whether they all agree."""
    fetch = _hub_files(source) if is_hub_id(source) else _local_files(Path(source))
    if not (manifest := fetch(MANIFEST)).is_file():
        raise CannotRun(f"there is no {MANIFEST} in {source}")
    entries = read_manifest(manifest)
    chosen = [entry for entry in entries if not task or entry.task.lower() == task.lower()]
    chosen = [entry for entry in chosen if not model or entry.model.lower() == model.lower()]
    if not chosen:
        groups = sorted({f"{entry.task}/{entry.model}" for entry in entries})
        raise CannotRun(f"the manifest has no file of that task and model, only {listed(groups)}")
    faults = []
    with showing_progress() as show:
        for done, entry in enumerate(chosen):
            show("Verifying", done, len(chosen))
            if cause := _disagreement(entry, fetch(entry.path)):
                faults.append((entry, cause))
    totals = Counter(f"{entry.task}/{entry.model}" for entry in chosen)
    faulty = Counter(f"{entry.task}/{entry.model}" for entry, _ in faults)
    rows = ((name, str(count), str(faulty[name])) for name, count in totals.items())
    show_table(("task/model", "files", "faulty"), rows)
    for entry, cause in faults:
        say(f"{entry.path} (line {entry.line}): {cause}")
    say(f"{len(chosen) - len(faults):,} of {len(chosen):,} files agree with the manifest.")
    return not faults


def _local_files(source: Path) -> Callable[[str], Path]:
    if source.is_file():  # The user named the manifest itself, which may have any name.
        return lambda name: source if name == MANIFEST else source.parent / name
    return source.joinpath


def _hub_files(source: str) -> Callable[[str], Path]:
    repo = pin(source)

    def fetch(name: str) -> Path:
        # A file that the commit lacks must be reported as missing, whereas `fetch` would stop the command.
        lacking = repo.tree is not None and name not in repo.tree
        return repo.root / name if lacking else repo.fetch([name])[0]

    return fetch
