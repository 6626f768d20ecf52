"""Turn the options in `checks.options` into typer's flags, and define the arguments that commands share."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from checks.options import FLAGS, Flag, Function, flags_of

SOURCE_HELP = "A folder, a parquet or Arrow file, or OWNER/NAME[@REVISION] on the Hugging Face Hub."
Source = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP, show_default=False)]
Faults = Annotated[
    list[str] | None,
    typer.Option(
        "--fault", metavar="NAME", help="Plant this defect in the sample. Repeatable.", show_default=False
    ),
]


def with_flags(*wanted: type | str) -> Callable[[Function], Function]:
    """Give a command of `**flags` a flag for each of these options, which are named singly or as groups."""
    flags: dict[str, Flag] = {}
    for one in wanted:
        flags |= {one: FLAGS[one]} if isinstance(one, str) else flags_of(one)

    def decorate(command: Function) -> Function:
        own = [
            one for one in inspect.signature(command).parameters.values() if one.kind is not one.VAR_KEYWORD
        ]
        command.__signature__ = inspect.Signature([*own, *_parameters(flags)])  # type: ignore[attr-defined]
        return command

    return decorate


def _parameters(flags: Mapping[str, Flag]) -> list[inspect.Parameter]:
    parameters = []
    for name, flag in flags.items():
        is_switch = flag.value_type is bool
        value_type: Any = list[str] if flag.is_repeatable else flag.value_type
        option = typer.Option(
            False if is_switch else None,
            flag.name,
            metavar=flag.metavar,
            help=flag.help,
            rich_help_panel=flag.panel,
            show_default=False,
        )
        annotation = value_type if is_switch else value_type | None
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=annotation)
        )
    return parameters
