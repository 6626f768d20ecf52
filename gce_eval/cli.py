"""The `gce-eval` command. It imports the evaluator itself only once there is work to do."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gce_eval.messages import EvaluationWarning, WarningLog, say
from gce_eval.options import RUN_FLAGS, TASK_FLAGS, TASKS, EvaluateOptions, ScoringOptions, warn_of_ignored
from threedcs_common.command import DATA_AT_FAULT, run_command
from threedcs_common.options import flags_of, new_command, run_app, with_flags

# The upstream toolkit takes `--shards 1 2`, where typer wants `--shards 1 --shards 2`.
_LIST_FLAGS = ("--metrics", "--shards", "--molecules")

app = new_command(
    "Score embeddings on the 3DCS benchmark.",
    "Exit codes: 0 done; 1 the data or the embeddings are at fault; 2 the job could not be done.",
)
app.add_typer(evaluate_app := new_command("Score files of embeddings on one axis."), name="evaluate")


def _add_axis(task: str, summary: str) -> None:
    # The toolkit has one parser for all tasks, so its scripts may pass another task's flags.
    @evaluate_app.command(task, help=summary)
    @with_flags(flags_of(EvaluateOptions) | TASK_FLAGS, hidden=TASK_FLAGS.keys() - TASKS[task].model_fields)
    def command(**flags: Any) -> None:
        job, options = EvaluateOptions.among(flags), TASKS[task].among(flags)
        warn_of_ignored(flags, [task])
        from gce_eval.evaluate import evaluate
        from gce_eval.tools.published import reproduce

        if job.baseline:
            reproduce(task, job.baseline, job, options)
        else:
            evaluate(task, job, options)


_add_axis("chirality", "Do the embeddings tell stereoisomers apart?")
_add_axis("rotation", "Do their distances follow the geometry?")
_add_axis("traj", "Do their distances follow the energy?")


@app.command()
@with_flags(RUN_FLAGS)
def run(**flags: Any) -> None:
    """Embed the dataset with a Python function, and score it."""
    from gce_eval.tools.run import run_tasks

    for evaluation, scores in run_tasks(flags):
        evaluation.show(scores)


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
    from gce_eval.tools import comparison
    from gce_eval.tools.compare import compare

    comparisons = compare(folders, published, metric or [])
    if plot:
        comparison.plot(comparisons, plot.expanduser())
    comparison.show(comparisons, style, transpose)


@app.command()
@with_flags(flags_of(ScoringOptions, without=["n_jobs"]))
def realign(
    embeddings: Annotated[Path, typer.Argument(help="The old revision's flat or keyed embeddings.")],
    remap: Annotated[Path, typer.Option(help="The file of `3dcs-check gate --remap`.")],
    config: Annotated[str, typer.Option(help="chirality, rotation or traj_frames.")],
    out: Annotated[Path, typer.Option(help="The .npy file to write; for keyed embeddings, a .parquet.")],
    embedding_key: Annotated[str | None, typer.Option(help="The array or entry to read.")] = None,
    **flags: Any,
) -> None:
    """Carry embeddings over to a new revision, and say how many must be made again."""
    from gce_eval.tools.realign import realign

    with WarningLog(ScoringOptions.among(flags).allow).recording():
        say(realign(embeddings, embedding_key, remap.expanduser(), config, out.expanduser()))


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
            run_app(app, "gce-eval", _one_value_per_flag(given))

    run_command(command, "error")
