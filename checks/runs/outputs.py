"""Keep a run's outputs from replacing its inputs, or anybody's data."""

import os
from pathlib import Path

from checks.options import Options, outputs_of
from checks.user_checks import source_names
from schemas.errors import CannotRun
from schemas.sources.files import probe
from schemas.sources.naming import kind_by_columns
from schemas.sources.source import Source


def refuse_to_overwrite(options: Options, source: Source) -> None:
    inputs = [file.path for file in (*source.files, *source.unidentified)] + [source.root / "README.md"]
    named = (options.get("card"), options.get("waivers"), options.get("rmd17"))
    inputs += [
        Path(path) for path in (*named, *source_names(options.get("checks") or ())) if path is not None
    ]
    taken = {os.path.realpath(path) for path in inputs if os.path.exists(path)}
    for output in outputs_of(options).values():
        if os.path.realpath(output) in taken:
            raise CannotRun(f"{output} is an input of this run, and will not be overwritten")
        if output.is_file() and _holds_data(output):
            raise CannotRun(f"{output} holds a dataset's rows or arrays, and will not be overwritten")


def _holds_data(path: Path) -> bool:
    """Recognise a file of the baseline, of a mirror, of rMD17, or of a config that was not selected."""
    schema = probe(path, path.name).schema
    return path.suffix == ".npz" or bool(schema and kind_by_columns(schema.names))
