"""The `gce-eval` command. It imports the evaluator itself only once there is work to do."""

import inspect
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from gce_eval.errors import EvaluationWarning
from gce_eval.options import (
    RUN_FIELDS,
    TASK_FIELDS,
    TASKS,
    EvaluateOptions,
    ModelRunOptions,
    flag_of,
    warn_of_ignored,
)
from gce_eval.terminal import say
from schemas.errors import CannotRun
from schemas.support.command import DATA_AT_FAULT, run_command

# The upstream toolkit takes `--shards 1 2`, where typer wants `--shards 1 --shards 2`.
_LIST_FLAGS = ("--metrics", "--shards", "--molecules")
# Typer cannot parse the types of these options, so they arrive as text and pydantic validates them.
_READ_AS_TEXT = {"metrics": list[str], "unsup_kmax": str | None, "model": str, "task": list[str] | None}

app = typer.Typer(
    help="Score embeddings on the 3DCS benchmark.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
evaluate_app = typer.Typer(help="Score embeddings on one axis.", no_args_is_help=True)
app.add_typer(evaluate_app, name="evaluate")


def _with_flags(
    command: Callable[..., None], fields: Mapping[str, FieldInfo], hidden: Collection[str] = ()
) -> Callable[..., None]:
    """Give a function that takes `**flags` a signature, so that typer creates a flag for each field."""
    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=_READ_AS_TEXT.get(name, field.annotation),
            default=typer.Option(
                ... if field.is_required() else field.default,
                flag_of(name),
                help=field.description,
                hidden=name in hidden,
            ),
        )
        for name, field in fields.items()
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _add_axis(task: str, summary: str) -> None:
    # The toolkit has one parser for all tasks, so its scripts may pass another task's flags.
    foreign = [name for name in TASK_FIELDS if name not in TASKS[task].model_fields]

    def command(**flags: Any) -> None:
        job, options = EvaluateOptions.among(flags), TASKS[task].among(flags)
        warn_of_ignored(flags, [task])
        from gce_eval.evaluate import evaluate
        from gce_eval.tools.published import reproduce

        if job.baseline:
            reproduce(task, job.baseline, job, options)
        else:
            evaluate(task, job, options)

    fields = EvaluateOptions.model_fields | TASK_FIELDS
    evaluate_app.command(task, help=summary)(_with_flags(command, fields, foreign))


_add_axis("chirality", "Do the embeddings tell stereoisomers apart?")
_add_axis("rotation", "Do their distances follow the geometry?")
_add_axis("traj", "Do their distances follow the energy?")


def run(**flags: Any) -> None:
    """Embed the dataset with a Python function, and score it. Resumes where it stopped."""
    from gce_eval.tools.run import run_tasks

    for evaluation, scores in run_tasks(flags):
        evaluation.show(scores)


app.command()(_with_flags(run, ModelRunOptions.model_fields | RUN_FIELDS))


@app.command()
def compare(
    folders: Annotated[list[Path], typer.Argument(help="Output folders of `run` or `evaluate`.")],
    published: Annotated[bool, typer.Option("--published", help="Add the paper's baselines.")] = False,
    style: Annotated[Literal["terminal", "markdown", "csv", "latex"], typer.Option("--format")] = "terminal",
    plot: Annotated[Path | None, typer.Option(help="Draw it into a .png, .svg or .pdf file.")] = None,
    metric: Annotated[list[str] | None, typer.Option(help="Show this metric only; may be repeated.")] = None,
    transpose: Annotated[bool, typer.Option("--transpose", help="Put the models in rows.")] = False,
) -> None:
    """Compare models: means with 95% intervals, and paired differences from the first."""
    from gce_eval.tools.compare import compare, tables
    from gce_eval.tools.compare.plot import plot as draw

    comparisons = compare(folders, published, metric or [])
    if plot:
        draw(comparisons, plot)
    tables.show(comparisons, style, transpose)


@app.command()
def realign(
    embeddings: Annotated[
        Path, typer.Argument(help="A flat array, or keyed embeddings, of the old revision.")
    ],
    remap: Annotated[Path, typer.Option(help="The file of `3dcs-check gate --remap`.")],
    config: Annotated[str, typer.Option(help="chirality, rotation or traj_frames.")],
    out: Annotated[Path, typer.Option(help="The .npy file to write; for keyed embeddings, a .parquet.")],
    embedding_key: Annotated[str | None, typer.Option(help="The array or entry to read.")] = None,
) -> None:
    """Carry embeddings over to a new revision, and say how many must be made again."""
    from gce_eval.tools.realign import realign

    say(realign(embeddings, embedding_key, remap, config, out))


@app.command()
def verify(
    source: Annotated[str, typer.Argument(help="A folder with a manifest.csv, or a Hub id.")],
    task: Annotated[str | None, typer.Option(help="Check the files of this task only.")] = None,
    model: Annotated[str | None, typer.Option(help="Check the files of this model only.")] = None,
) -> None:
    """Check embedding files against their manifest.csv."""
    from gce_eval.tools.verify import verify_files

    if not verify_files(source, task, model):
        raise typer.Exit(DATA_AT_FAULT)


def _one_value_per_flag(arguments: Sequence[str]) -> list[str]:
    """Rewrite `--shards 1 2` as `--shards 1 --shards 2`."""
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
    given = sys.argv[1:] if arguments is None else arguments

    def command() -> None:
        with warnings.catch_warnings(action="always", category=EvaluationWarning):
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", stderr=True)
            try:
                app(_one_value_per_flag(given), prog_name="gce-eval")
            except ValidationError as error:
                first = error.errors()[0]
                cause = first["msg"].removeprefix("Value error, ")
                raise CannotRun(f"{flag_of(str(first['loc'][0]))} {first['input']}: {cause}") from None

    run_command(command, "error")
