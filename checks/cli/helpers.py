"""The commands `card` and `identify`, which pin and recognise a revision, and `explain` and `sample`."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from checks.cli.reporting import Faults, Source
from checks.options import Options, flags_named
from threedcs_common.errors import CannotRun
from threedcs_common.options import with_flags
from threedcs_common.output import printable

if TYPE_CHECKING:
    from checks.engine.claim import Claim


@with_flags(flags_named("configs", "stream", "jobs"))
def card(
    source: Source,
    old: Annotated[
        str | None,
        typer.Option("--card", metavar="OLD", help="Keep what was set by hand in this card file."),
    ] = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the figures for the dataset's README instead.")
    ] = False,
    **flags: Any,
) -> None:
    """Print a card file with this release's configs, shape, figures and digests."""
    from checks.cli.running import executor_with_progress
    from checks.pinning.card import card_text

    with executor_with_progress(options := Options.among(flags)) as executor:
        text = card_text(source, options.configs, executor, old, as_markdown=markdown, stream=options.stream)
    sys.stdout.buffer.write(text.encode())  # TOML is UTF-8 in any locale.


@with_flags(flags_named("configs", "stream", "jobs"))
def identify(
    source: Source,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="PIN...", help="Card files, manifests or revisions on the Hub.", show_default=False
        ),
    ],
    **flags: Any,
) -> None:
    """Say which revision a copy is. Exits with 0 on a match, with 1 on none, and with 2 if it cannot tell."""
    from checks.cli.running import executor_with_progress
    from checks.pinning.identify import identify as compare_with
    from checks.pinning.identify import locate_pin

    options = Options.among(flags)
    pins = {file: locate_pin(file, stream=options.stream) for file in files}
    with executor_with_progress(options) as executor:
        found = compare_with(source, pins, executor, options.configs, stream=options.stream)
    print("\n".join(map(printable, found.lines())))
    raise typer.Exit(found.exit_code)


@with_flags(flags_named("checks", "card"))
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
    from checks.rules.registry import built_in_checks, ids_matching, with_user_checks
    from schemas.card import load_card

    shape = load_card(flags["card"] or "published").shape
    known = with_user_checks(built_in_checks(shape), shape, flags["checks"] or ())
    if name is None:
        width = max(map(len, known)) + 2
        print("\n".join(f"{check.id:<{width}}{check.claim}" for check in known.values()))
    elif with_code := [check for check in known.values() if name.lower() in check.causes]:
        print("\n\n".join(_explanation(check, [name.lower()]) for check in with_code))
    else:
        print("\n\n".join(_explanation(known[one], known[one].causes) for one in ids_matching([name], known)))


def _explanation(check: "Claim", codes: Iterable[str]) -> str:
    causes = (f"  {check.level_of(code):<8}{code}: {check.causes[code]}" for code in codes)
    return "\n".join([f"{check.id} ({check.level}; counts {check.unit})", f"  {check.claim}", "", *causes])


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
    from checks.sample import build_sample
    from checks.sample.faults import SAMPLE_FAULTS

    if list_faults:
        for name, (check, plant) in SAMPLE_FAULTS.items():
            print(f"{name:<20}{check:<23}{plant.__doc__}")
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
