"""The commands that pin a revision and recognise it again: `card` and `identify`."""

import sys
from typing import Annotated, Any

import typer

from checks.cli.flags import Source, with_flags
from schemas.support.output import printable


@with_flags("configs", "jobs")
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
    from checks.runs.describe import card_text

    with executor_with_progress(flags["jobs"]) as executor:
        text = card_text(source, flags["configs"] or (), executor, old, as_markdown=markdown)
    sys.stdout.buffer.write(text.encode())  # TOML is UTF-8 in any locale.


@with_flags("jobs")
def identify(
    source: Source,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Card files or manifests.", show_default=False)
    ],
    **flags: Any,
) -> None:
    """Say which revision a copy is. Exits with 0 on a match, with 1 on none, and with 2 if it cannot tell."""
    from checks.cli.running import executor_with_progress
    from checks.runs.identify import identify as compare_with
    from checks.runs.pins import load_pin

    pins = [load_pin(file) for file in files]
    with executor_with_progress(flags["jobs"]) as executor:
        found = compare_with(source, pins, executor)
    print("\n".join(map(printable, found.lines())))
    raise typer.Exit(found.exit_code)
