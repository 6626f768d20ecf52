"""The commands that help a user to get started: `explain` and `sample`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from checks.cli.flags import Faults, with_flags
from schemas.errors import CannotRun
from schemas.support.output import printable


@with_flags("checks", "card")
def explain(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID|CODE]", help="Such as chirality.cip, or opposite-label.", show_default=False
        ),
    ] = None,
    **flags: Any,
) -> None:
    """List the checks, or say what one holds and what makes it fail."""
    from checks.registry import built_in_checks, ids_matching, with_user_checks
    from checks.reports.catalogue import explanation
    from schemas.card import load_card

    shape = load_card(flags["card"] or "published").shape
    known = with_user_checks(built_in_checks(shape), shape, flags["checks"] or ())
    if name is None:
        width = max(map(len, known)) + 2
        print("\n".join(f"{check.id:<{width}}{check.claim}" for check in known.values()))
    elif with_code := [check for check in known.values() if name.lower() in check.causes]:
        print("\n\n".join(explanation(check, [name.lower()]) for check in with_code))
    else:
        print("\n\n".join(explanation(known[one], known[one].causes) for one in ids_matching([name], known)))


def sample(
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="A new or empty folder.", show_default=False)
    ] = None,
    fault: Faults = None,
    list_faults: Annotated[
        bool, typer.Option("--list-faults", help="Name the defects that can be planted.")
    ] = False,
) -> None:
    """Write a small synthetic release, with its card file, an rMD17 stand-in and toy embeddings."""
    from checks.sample import FAULTS, build_sample

    if list_faults:
        print("\n".join(f"{name:<27}{found.check:<23}{found.description}" for name, found in FAULTS.items()))
        return
    if folder is None:
        raise CannotRun("name the folder to write the sample into")
    built = build_sample(folder, fault or ())
    print(printable(f"Wrote a synthetic release to {folder}. It is not 3DCS data."))
    for planted in built.planted:
        where = "" if planted.row is None else f" at row {planted.row}"
        print(f"Planted {planted.name}{where}, for {planted.check} to find.")
    command = ["3dcs-check", "audit", folder, "--card", built.card, "--rmd17", built.rmd17]
    print(printable(f"Audit it with: {shlex.join(map(str, command))}"))
