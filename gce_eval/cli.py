"""The `gce-eval` command. It imports the evaluator itself only once there is work to do."""

import inspect
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from gce_eval.options import (
    ChiralityOptions,
    Options,
    RotationOptions,
    RotationSelection,
    RunOptions,
    TrajOptions,
)
from gce_eval.terminal import say
from schemas.errors import CannotRun
from schemas.support.command import DATA_AT_FAULT, run_command

# The toolkit takes `--shards 1 2`, where typer wants `--shards 1 --shards 2`.
_LIST_FLAGS = ("--metrics", "--shards", "--molecules")
# Typer has no form for these types; the options' own validation reads them.
_READ_AS_TEXT = {"metrics": list[str], "unsup_kmax": str | None}

app = typer.Typer(
    help="Score embeddings on the 3DCS benchmark.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
evaluate_app = typer.Typer(help="Score embeddings on one axis.", no_args_is_help=True)
app.add_typer(evaluate_app, name="evaluate")


def _add_axis(task: str, summary: str, *groups: type[Options]) -> None:
    """Add a command with a flag for each field of the groups."""

    def command(**flags: Any) -> None:
        run, options = RunOptions.among(flags), [group.among(flags) for group in groups]
        from gce_eval.evaluate import evaluate

        evaluate(task, run, *options)

    fields = [item for group in groups for item in group.model_fields.items()]
    command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                annotation=_READ_AS_TEXT.get(name, field.annotation),
                default=typer.Option(
                    ... if field.is_required() else field.default,
                    f"--{name.replace('_', '-')}",
                    help=field.description,
                ),
            )
            for name, field in [*RunOptions.model_fields.items(), *fields]
        ]
    )
    evaluate_app.command(task, help=summary)(command)


_add_axis("chirality", "Do the embeddings tell stereoisomers apart?", ChiralityOptions)
_add_axis("rotation", "Do their distances follow the geometry?", RotationOptions, RotationSelection)
_add_axis("traj", "Do their distances follow the energy?", TrajOptions)


@app.command()
def verify(
    source: Annotated[str, typer.Argument(help="A folder with a manifest.csv, or a Hub id.")],
    task: Annotated[str | None, typer.Option(help="Check the files of this task only.")] = None,
    model: Annotated[str | None, typer.Option(help="Check the files of this model only.")] = None,
) -> None:
    """Check embedding files against their manifest.csv."""
    from gce_eval.verify import verify_files

    if not verify_files(source, task, model):
        raise typer.Exit(DATA_AT_FAULT)


def _one_value_per_flag(arguments: Sequence[str]) -> list[str]:
    result: list[str] = []
    flag = None
    for argument in arguments:
        if argument.startswith("-"):
            flag = argument if argument in _LIST_FLAGS else None
        elif flag and result[-1] != flag:
            result.append(flag)
        result.append(argument)
    return result


def main(arguments: Sequence[str] | None = None) -> None:
    def command() -> None:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", stderr=True)
            try:
                app(
                    _one_value_per_flag(sys.argv[1:] if arguments is None else arguments),
                    prog_name="gce-eval",
                )
            except ValidationError as error:
                first = error.errors()[0]
                flag = "--" + str(first["loc"][0]).replace("_", "-")
                raise CannotRun(
                    f"{flag} {first['input']}: {first['msg'].removeprefix('Value error, ')}"
                ) from None

    run_command(command, "error")
