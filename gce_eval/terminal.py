"""Print messages and tables. Text from the data is never read as markup or as escape codes."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from schemas.support.output import printable


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(text: str, *, stderr: bool = False) -> None:
    _console(stderr).print(printable(text), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1) -> None:
    """Print a table whose first `names` columns are aligned left, and the others right."""
    numbers = (Column(heading, justify="right") for heading in headings[names:])
    table = Table(*headings[:names], *numbers, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*map(printable, row))
    console = _console()
    console.width = 1000  # A cell that is folded or cut is harder to read than a long line.
    console.print(table)
