"""Declare an option once, and make its flag, its keyword argument and its validation from that.

Options are the fields of an `OptionGroup`, each declared with `option`. `flags_of` describes them, and
`with_flags`, `with_keywords` and `Flag.for_argparse` hand them to typer, to a Python function and to pytest.
A flag's value arrives as text, so that pydantic alone judges it, wherever it comes from.
"""

import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NamedTuple, Self, TypeVar, Union, cast, get_args, get_origin

import typer
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo

from threedcs_common.errors import CannotRun, unknown

Function = TypeVar("Function", bound=Callable[..., Any])
REQUIRED: Any = ...


class BadOption(CannotRun, ValueError):
    """An option has a value that it cannot take. The message names its flag."""


def option(
    default: Any, help: str, metavar: str = "", *, panel: str = "Options", flag: str = "", **limits: Any
) -> Any:
    """Declare a field of an `OptionGroup`. `limits` are pydantic's, such as `ge=1`.

    The flag is named after the field unless `flag` is given. A `bool` is a switch, and a `list` may be
    repeated. Without a `metavar`, the help shows a `Literal`'s choices, or N for a whole number.
    """
    spelling: dict[str, Any] = {"flag": flag, "metavar": metavar, "panel": panel}
    return Field(default, description=help, json_schema_extra=spelling, **limits)


class OptionGroup(BaseModel):
    """Options that belong together. Build one with `among`."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """Build this group from a command's flags or a function's keywords, or raise `BadOption`.

        Other names are ignored, None means the default, and a single value stands for a list of one.
        """
        flags = flags_of(cls)
        given = {name: flags[name].read(values[name]) for name in flags if values.get(name) is not None}
        try:
            return cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            where = f"{flags[str(first['loc'][0])].name} {first['input']}: " if first["loc"] else ""
            raise BadOption(where + first["msg"].removeprefix("Value error, ")) from None

    @field_validator("*")
    @classmethod
    def _expand_home(cls, value: Any) -> Any:
        # A shell does not expand the tilde in `--json=~/report.json`.
        return Path(os.path.expanduser(value)) if isinstance(value, Path) else value


class Flag(NamedTuple):
    """How one option is typed on a command line."""

    name: str
    metavar: str
    help: str
    panel: str
    is_repeatable: bool
    field: FieldInfo

    @property
    def is_switch(self) -> bool:
        return self.field.annotation is bool

    def read(self, value: Any) -> Any:
        """Return a caller's value in the form that the field is declared with, where paths are text."""

        def plain(one: Any) -> Any:
            # Where both are allowed, a `Path` stays one, so that it is never taken for a name on the Hub.
            may_be_path = isinstance(one, Path) and Path in _types_in(self.field.annotation)
            return os.fspath(one) if isinstance(one, os.PathLike) and not may_be_path else one

        if not self.is_repeatable or isinstance(value, Mapping):
            return plain(value)
        is_single = isinstance(value, str) or not isinstance(value, Iterable)
        return [plain(one) for one in ([value] if is_single else value)]

    def for_argparse(self) -> dict[str, str]:
        """Return the keyword arguments that declare this flag to argparse, or to pytest's `addoption`."""
        if self.is_switch:
            return {"help": self.help, "action": "store_true"}
        action = "append" if self.is_repeatable else "store"
        return {"help": self.help, "action": action, "metavar": self.metavar}


def flags_of(*groups: type[OptionGroup], without: Collection[str] = ()) -> dict[str, Flag]:
    """Return the flag of each option in these groups, by the option's name."""
    fields = (item for group in groups for item in group.model_fields.items())
    return {name: _flag(name, field) for name, field in fields if name not in without}


def _flag(name: str, field: FieldInfo) -> Flag:
    spelling, types = cast(dict[str, str], field.json_schema_extra), _types_in(field.annotation)
    choices = [choice for one in types if get_origin(one) is Literal for choice in get_args(one)]
    metavar = spelling["metavar"] or "|".join(choices) or ("N" if int in types else "TEXT")
    is_repeatable = any(get_origin(one) is list for one in types)
    sentences = [str(field.description), *["Repeatable."] * is_repeatable]
    if not field.is_required() and field.default not in (None, []) and field.default is not False:
        sentences.append(f"Default: {' '.join(field.default) if is_repeatable else field.default}.")
    flag = spelling["flag"] or f"--{name.replace('_', '-')}"
    return Flag(flag, metavar, " ".join(sentences), spelling["panel"], is_repeatable, field)


def _types_in(annotation: Any) -> list[Any]:
    """Return a type, with the members of its unions and the items of its lists."""
    inner = get_args(annotation) if get_origin(annotation) in (Union, UnionType, list) else ()
    return [annotation, *(one for member in inner for one in _types_in(member))]


def new_command(help: str, epilog: str | None = None) -> typer.Typer:
    """Return an empty command with subcommands, in the style of help that all of ours share."""
    return typer.Typer(
        help=help,
        epilog=epilog,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def refuse_repeats(arguments: Sequence[str], single: Collection[str]) -> None:
    """Refuse one of these flags if it is given two values, since a parser would drop the first in silence."""
    seen: dict[str, str] = {}
    for argument, following in pairwise([*takewhile("--".__ne__, arguments), ""]):
        flag, has_value, value = argument.partition("=")
        if flag in single and seen.setdefault(flag, value := value if has_value else following) != value:
            raise BadOption(f"{flag} takes one value, but was given {seen[flag]} and {value}")


def run_app(app: typer.Typer, name: str, arguments: Sequence[str]) -> None:
    """Run a command. A flag that takes one value must not be repeated, unless that value is a number."""
    command = getattr(typer.main.get_command(app), "commands", {}).get(next(iter(arguments), ""))
    valued = (one for one in getattr(command, "params", ()) if not getattr(one, "is_flag", True))
    refuse_repeats(
        arguments, [flag for one in valued if not one.multiple and one.metavar != "N" for flag in one.opts]
    )
    app(list(arguments), prog_name=name)


def with_flags(flags: Mapping[str, Flag], hidden: Collection[str] = ()) -> Callable[[Function], Function]:
    """Give a typer command of `**flags` these flags. One that the user leaves out arrives as None."""

    def describe(name: str, flag: Flag) -> tuple[Any, Any]:
        default = typer.Option(
            ... if flag.field.is_required() else None,
            flag.name,
            metavar=None if flag.is_switch else flag.metavar,
            help=flag.help,
            rich_help_panel=flag.panel,
            show_default=False,
            hidden=name in hidden,
        )
        return (bool if flag.is_switch else list[str] if flag.is_repeatable else str) | None, default

    def decorate(command: Function) -> Function:
        _sign(command, {name: describe(name, flag) for name, flag in flags.items()})
        return command

    return decorate


def with_keywords(flags: Mapping[str, Flag]) -> Callable[[Function], Function]:
    """Give a function of `**options` a keyword for each of these options, and make it refuse any other."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def checked(*arguments: Any, **options: Any) -> Any:
            for name in options.keys() - known:
                raise TypeError(unknown("option", name, known))
            return function(*arguments, **options)

        known = _sign(checked, {name: (f.field.annotation, f.field.default) for name, f in flags.items()})
        return cast(Function, checked)

    return decorate


def _sign(function: Callable[..., Any], keywords: Mapping[str, tuple[Any, Any]]) -> list[str]:
    """Replace a function's `**` parameter by keywords with these types and defaults. Return all its names."""
    own = inspect.signature(function)
    parameters = [one for one in own.parameters.values() if one.kind is not one.VAR_KEYWORD]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in keywords.items()
        if name not in own.parameters
    ]
    function.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    return [one.name for one in parameters]
