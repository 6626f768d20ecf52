"""The commands that lead from a failed audit towards a release: `show`, `waive` and `repair`."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from checks.cli.reporting import Source
from checks.options import Options, ShowOptions, flags_named
from threedcs_common.options import flags_of, with_flags
from threedcs_common.output import printable, unused_name

if TYPE_CHECKING:
    from checks.auditing.show import ShownRow

ITEMS_SHOWN = 20


@with_flags(flags_of(ShowOptions))
def show(
    source: Source,
    key: Annotated[str, typer.Argument(metavar="KEY", help="As a finding gives it.", show_default=False)],
    **flags: Any,
) -> None:
    """Print one row's values and findings. Exits with 1 if it has an error."""
    from checks.auditing.show import show as rows_named

    rows = rows_named(source, key, **flags)
    print("\n\n".join("\n".join(map(printable, _lines(row))) for row in rows))
    if sdf := Options.among(flags).sdf:
        print(printable(f"Wrote its conformers to {sdf}."))
    raise typer.Exit(any(f.level == "error" and not f.waiver for row in rows for _, f in row.findings))


def _lines(row: "ShownRow") -> Iterator[str]:
    yield f"{row.config} row {'?' if row.row is None else row.row}, in {row.file}"
    width = max(map(len, row.values)) + 2
    yield from (f"  {name:<{width}}{_brief(name, value)}" for name, value in row.values.items())
    yield ""
    for check, found in row.findings:
        where = "" if found.conformer is None else f"{found.item_name} {found.conformer}: "
        yield f"{'waived' if found.waiver else found.level:<9}{check}: {where}{found.message} [{found.code}]"
    if not row.findings:
        yield "No finding."
    if row.not_checked:
        yield f"Not judged for one row, or for want of an input: {', '.join(row.not_checked)}."


def _brief(name: str, value: Any) -> str:
    if name.startswith("mol_block") and value is not None:
        return f"{len(value) if isinstance(value, list) else 1} MolBlocks; --sdf writes them"
    if isinstance(value, list):
        items = (f"{item:.10g}" if isinstance(item, float) else str(item) for item in value[:ITEMS_SHOWN])
        value = ", ".join(items) + (f", ... ({len(value):,} in all)" if len(value) > ITEMS_SHOWN else "")
    return "null" if value is None else f"{value!s:.1000}"


def waive(
    failures: Annotated[
        Path, typer.Argument(metavar="FAILURES", help="What --failures wrote.", show_default=False)
    ],
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why these findings are acceptable.", show_default=False)
    ],
    check: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this check; * is a wildcard. Repeatable.")
    ] = None,
    code: Annotated[
        list[str] | None,
        typer.Option("--code", metavar="CODE", help="Only findings with this code. Repeatable."),
    ] = None,
) -> None:
    """Print a waiver file that covers these findings, and no others."""
    from checks.auditing.waivers import waive as waivers_for

    sys.stdout.buffer.write(waivers_for(failures, reason=reason, check=check, code=code).encode())


@with_flags(flags_named("rmd17", "card"))
def repair(
    source: Source,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty folder.", show_default=False)],
    drop: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keys to drop, one a line, or what --failures wrote.")
    ] = None,
    codes: Annotated[
        list[str] | None,
        typer.Option(
            "--code", metavar="CODE", help="Drop for these findings only, even warnings. Repeatable."
        ),
    ] = None,
    rekey: Annotated[
        Path | None, typer.Option(metavar="FAILURES", help="Correct the keys that its CIP findings blame.")
    ] = None,
    **flags: Any,
) -> None:
    """Write a mended copy: drop conformers, correct keys, counts and offsets, restore float64 energies."""
    from checks.repairing.release import repair as write_mended
    from schemas.sources.own_files import OWN_CARD

    done = write_mended(source, out, drop=drop, codes=codes, rekey=rekey, **flags)
    lines = [f"changed     {line}" for line in done.changed] or [
        "Nothing was changed." if done.not_mended else "Nothing had to change."
    ]
    lines += [f"not mended  {line}" for line in done.not_mended]
    lines.append(
        f"Wrote {out}; {len(done.rewritten)} of its files differ from the source's. It has not been audited."
    )
    old_card = [] if flags["card"] in (None, "none", "published") else ["--card", flags["card"]]
    if flags["card"] is None and (out / OWN_CARD).is_file():
        old_card = ["--card", str(out / OWN_CARD)]
    # The shell would empty an old card file of the same name before the command reads it.
    new_card = unused_name("card{}.toml")
    lines.append(f"Next: {shlex.join(['3dcs-check', 'card', str(out), *old_card])} > {new_card}")
    print("\n".join(map(printable, lines)))
