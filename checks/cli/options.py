"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

SOURCE_HELP = "A folder, a parquet or Arrow file, or OWNER/NAME[@REVISION] on the Hugging Face Hub."


def _option(flag: str, metavar: str, text: str, panel: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _output(flag: str, text: str) -> Any:
    return _option(flag, "FILE", text, "Reports")


CHECKING, RUNNING = "What to check", "Where to run"
Source = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP, show_default=False)]
Configs = Annotated[list[str] | None, _option("--config", "NAME", "Only this config. Repeatable.", CHECKING)]
CardFile = Annotated[
    str | None,
    _option(
        "--card", "published|none|FILE", "The shape and figures to expect. Default: published.", CHECKING
    ),
]
Rmd17 = Annotated[
    str | None,
    _option("--rmd17", "PATH|download", "rMD17: a folder of .npz files or rmd17.tar.bz2.", CHECKING),
]
Mirrors = Annotated[
    list[str] | None,
    _option(
        "--mirror", "CONFIG=SOURCE|published", "A copy that must be byte-identical. Repeatable.", CHECKING
    ),
]
Only = Annotated[
    list[str] | None, _option("--only", "ID", "Only this check; * is a wildcard. Repeatable.", CHECKING)
]
Skip = Annotated[list[str] | None, _option("--skip", "ID", "Leave this check out. Repeatable.", CHECKING)]
Checks = Annotated[
    list[str] | None, _option("--checks", "FILE.py|MODULE", "Your own checks. Repeatable.", CHECKING)
]
Waivers = Annotated[Path | None, _option("--waivers", "FILE", "Findings to accept, in TOML.", CHECKING)]
Strict = Annotated[
    bool, typer.Option("--strict", help="Fail on any warning that is not waived.", rich_help_panel=CHECKING)
]
Faults = Annotated[
    list[str] | None,
    typer.Option(
        "--fault", metavar="NAME", help="Plant this defect in the sample. Repeatable.", show_default=False
    ),
]
Jobs = Annotated[int | None, _option("--jobs", "N", "Worker processes. Default: every core.", RUNNING)]
Scheduler = Annotated[str | None, _option("--scheduler", "ADDRESS", "Run on this Dask cluster.", RUNNING)]
Json = Annotated[Path | None, _output("--json", "The whole report.")]
Html = Annotated[Path | None, _output("--html", "One self-contained page.")]
Junit = Annotated[Path | None, _output("--junit", "JUnit XML, for CI.")]
Markdown = Annotated[Path | None, _output("--markdown", "A summary for a pull request.")]
Failures = Annotated[Path | None, _output("--failures", "Every finding, as parquet.")]
Sdf = Annotated[Path | None, _output("--sdf", "The conformers, with their findings, for a 3D viewer.")]
Remap = Annotated[Path | None, _output("--remap", "Where each conformer of the baseline is now, as parquet.")]
Manifest = Annotated[Path | None, _output("--manifest", "What was released; written only on a pass.")]
