"""The command `3dcs-check cache`, which finds stale copies of the energies and can remove them."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from threedcs_common.errors import CannotRun
from threedcs_common.output import counted, printable, write_text

if TYPE_CHECKING:
    from checks.cache.report import CacheReport


def cache(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH",
            help="Folders or files to scan, arrays and text included. Default: the tables in the Hugging "
            "Face caches, ./data/hf and $THREE_DBENCH_HOME/data/hf.",
            show_default=False,
        ),
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write the copies found as JSON.")
    ] = None,
    fix: Annotated[
        bool, typer.Option("--fix", help="Remove the cached float32 copies that can be fetched or rebuilt.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --fix: do not ask first.")] = False,
) -> None:
    """Find float32 copies of traj_energies on this machine, offline.

    Exits with 1 if there is one, and with 2 if something that could hide one was not examined.
    """
    from checks.cache.scan import scan_caches

    if yes and not fix:
        raise CannotRun("--yes only answers the question of --fix; give both, or neither")
    report, json_file = scan_caches(paths), json_file and json_file.expanduser()
    if json_file and any(str(copy.path) == os.path.realpath(json_file) for copy in report.copies):
        raise CannotRun(f"--json would overwrite {json_file}, which is a copy of traj_energies")
    _say(report.lines())
    removed: list[Path] = []
    if fix and report.float32:
        removed = _fix(report, yes)
        report = scan_caches(paths)
        _say([f"Removed {counted(len(removed), 'files')}. {report.summary()}"])
    if json_file:
        write_text(
            json_file, json.dumps(report.to_dict() | {"removed": list(map(str, removed))}, indent=2) + "\n"
        )
    raise typer.Exit(report.exit_code)


def _fix(report: "CacheReport", yes: bool) -> list[Path]:
    from checks.cache.removal import plan_removals

    plan = plan_removals(report)
    if not plan:
        _say(["", "--fix may remove none of these; follow each remedy."])
        return []
    _say(["", "--fix will remove:", *(line for removal in plan for line in removal.lines())])
    if not yes and not _confirmed():
        return []
    removed: list[Path] = []
    for removal in plan:
        try:
            removal.carry_out()
            removed += removal.paths
            _say(f"Kept {path.name} in {removal.aside}" for path in removal.kept)
        except CannotRun as error:
            typer.echo(printable(str(error)), err=True)
    return removed


def _confirmed() -> bool:
    try:
        return input("Remove them? [y/N] ").strip().lower() in ("y", "yes")
    except (EOFError, RuntimeError, UnicodeError):  # Standard input is closed or unreadable.
        typer.echo()
        raise CannotRun("--fix got no answer, and removed nothing; in a script, add --yes") from None


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))
