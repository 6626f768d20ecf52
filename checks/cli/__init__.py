"""The `3dcs-check` command. Nothing heavy is imported until a subcommand runs."""

import os
import sys
from typing import Annotated

import typer

from checks.cli.cache import cache
from checks.cli.helpers import card, explain, identify, sample
from checks.cli.reporting import audit, conformers, gate
from checks.cli.triage import repair, show, waive
from threedcs_common.command import run_command
from threedcs_common.options import new_command, run_app

app = new_command(
    "Check the 3DCS conformer dataset against its card.",
    "Exit codes: 0 yes; 1 the data is at fault; 2 the job could not be done, or not in full.",
)
for command in (audit, gate, conformers, identify, show, waive, repair, cache, card, explain, sample):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"3dcs-check {version('3dcs-check')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Check the 3DCS conformer dataset against its card."""


def main() -> None:
    # The work is spread over processes; thread pools inside each would only compete.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    run_command(lambda: run_app(app, "3dcs-check", sys.argv[1:]), "3dcs-check")
