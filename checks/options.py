"""Every option of the audit, the gate and their relatives, defined once.

The keyword arguments of the Python functions, the flags of the commands and those of the pytest plugin are
all made from these classes.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from threedcs_common.options import Flag, OptionGroup, flags_of, option
from threedcs_common.user_code import source_name

PathLike = str | os.PathLike[str]

CHECKING, COMPARING, RUNNING, REPORTS = "What to check", "Against a baseline", "Where to run", "Reports"


def _checking(default: Any, help: str, metavar: str = "", flag: str = "") -> Any:
    return option(default, help, metavar, panel=CHECKING, flag=flag)


def _output(help: str) -> Any:
    return option(None, help, "FILE", panel=REPORTS)


class ReleaseOptions(OptionGroup):
    """These say what a release is expected to be."""

    configs: list[str] = _checking([], "Only this config.", "NAME", "--config")
    card: str | None = _checking(
        None,
        "The shape and figures to expect. Default: the release's own card file, or else published.",
        "published|none|FILE",
    )
    rmd17: str | None = _checking(None, "rMD17: a folder of .npz files or rmd17.tar.bz2.", "PATH|download")


class FindingOptions(OptionGroup):
    """These apply wherever rows are checked, even a single one."""

    checks: list[str | ModuleType] = _checking([], "Your own checks.", "FILE.py|MODULE")
    waivers: list[str | Path] = _checking(
        [], "Findings to accept, in TOML. `none` leaves out the release's own.", "FILE|none"
    )
    sdf: Path | None = _output("The conformers, with their findings, for a 3D viewer.")


class RunOptions(FindingOptions):
    """These apply to every run that gives a report."""

    skip: list[str] = _checking([], "Leave this check out.", "ID")
    strict: bool = _checking(False, "Fail on any warning that is not waived.")
    jobs: int | None = option(None, "Worker processes. Default: every core.", panel=RUNNING)
    scheduler: str | None = option(None, "Run on this Dask cluster.", "ADDRESS", panel=RUNNING)
    failures: Path | None = _output("Every finding, as parquet.")


class SelectiveRunOptions(RunOptions):
    """A gate lacks these two, because it always runs every check to the end."""

    only: list[str] = _checking([], "Only this check; * is a wildcard.", "ID")
    require_complete: bool = _checking(False, "Exit 2 also if a config or rMD17 is absent.")


class MirrorOptions(OptionGroup):
    mirrors: list[str] | Mapping[str, str | Path] = _checking(
        [], "A copy that must be byte-identical.", "CONFIG=SOURCE|published", "--mirror"
    )


class StreamOptions(OptionGroup):
    stream: bool = option(
        False, "Keep nothing from the Hub: delete each file once it is checked.", panel=RUNNING
    )


class ShowOptions(FindingOptions, ReleaseOptions):
    pass


class AuditOptions(StreamOptions, SelectiveRunOptions, MirrorOptions, ReleaseOptions):
    pass


class GateOptions(StreamOptions, RunOptions, MirrorOptions, ReleaseOptions):
    baseline: str | Path | None = option(
        None, "The released revision to compare with.", "SOURCE", panel=COMPARING
    )
    allow_breaking: bool = option(False, "Only warn about changes that misalign embeddings.", panel=COMPARING)
    allow: list[str] = option(
        [], "Only warn about this kind of change, such as row-removed.", "CODE", panel=COMPARING
    )
    accept_baseline: bool = option(False, "Waive the errors that the baseline has too.", panel=COMPARING)
    manifest: Path | None = _output("What was released; written only on a pass.")
    remap: Path | None = _output("Where each conformer of the baseline is now, as parquet.")


class ConformerOptions(SelectiveRunOptions):
    column: str | None = _checking(None, "The parquet column of MolBlocks, if several hold them.", "NAME")
    key: str | None = _checking(None, "The SD field or column that names a row. Default: the title.", "NAME")
    smiles: str | None = _checking(
        None, "Compare each conformer with the SMILES in this field or column.", "NAME"
    )
    table: Path | None = _output("A line for each conformer, with its verdict, as .csv or .parquet.")
    keep: Path | None = _output("The records that pass, as they are, in one .sdf.")


class ReportOptions(OptionGroup):
    """Only the commands have these. A Python function returns the report instead."""

    json_file: Path | None = option(None, "The whole report.", "FILE", panel=REPORTS, flag="--json")
    html: Path | None = _output("One self-contained page.")
    junit: Path | None = _output("JUnit XML, for CI.")
    markdown: Path | None = _output("A summary for a pull request.")


class Options(AuditOptions, GateOptions, ConformerOptions, ReportOptions):
    """All options together, as the code that serves every command reads them."""

    @property
    def outputs(self) -> dict[str, Path]:
        """The files that the run is asked to write, by the option's name."""
        paths = {name: getattr(self, name) for name, flag in FLAGS.items() if flag.panel == REPORTS}
        return {name: path for name, path in paths.items() if path is not None}

    def as_flags(self, *names: str) -> tuple[str, ...]:
        """Return the flags that set these options again, for the commands that a report suggests."""
        flags = []
        for name in names:
            values = getattr(self, name) if FLAGS[name].is_repeatable else [getattr(self, name)]
            if isinstance(values, Mapping):
                values = [f"{config}={where}" for config, where in values.items()]
            values = map(source_name, values) if name == "checks" else values
            flags += [f"{FLAGS[name].name}={value}" for value in values if value is not None]
        return tuple(flags)


FLAGS = flags_of(Options)


def flags_named(*names: str) -> dict[str, Flag]:
    return {name: FLAGS[name] for name in names}
