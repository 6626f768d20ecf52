"""`gce-eval run`: embed the conformers that each task needs, store the embeddings, and score them."""

import os
from collections.abc import Iterator
from typing import Any

from gce_eval import results
from gce_eval.evaluate import Dataset, Evaluation
from gce_eval.messages import say
from gce_eval.options import RUN_FLAGS, TASKS, EvaluateOptions, Model, ModelRunOptions, warn_of_ignored
from gce_eval.plan import Scores
from gce_eval.tools.run.model import ModelCaller, default_name
from gce_eval.tools.run.store import EmbeddingStore
from threedcs_common.options import with_keywords
from threedcs_common.scratch import scratch_folder


@with_keywords({name: flag for name, flag in RUN_FLAGS.items() if name != "dataset_dir"})
def run(
    model: Model | str, source: str | os.PathLike[str], output_dir: str | os.PathLike[str], **options: Any
) -> dict[str, Scores]:
    """Embed a release with `model`, score it into `output_dir`, and return the scores of each task.

    The model takes a list of RDKit molecules and returns a row for each. `options` are the flags of
    `gce-eval run`, such as `tasks`, `model_name` or `skip_failed`. With `embed_only`, no scores are returned.

    Raises ValueError if an option, the data or the vectors are at fault, and `schemas.CannotRun` if the model
    raises or `output_dir` holds another model's embeddings, or results without `resume` or `overwrite`.
    """
    flags = options | {"model": model, "dataset_dir": source, "output_dir": output_dir}
    return {evaluation.task: scores for evaluation, scores in run_tasks(flags)}


def run_tasks(flags: dict[str, Any]) -> Iterator[tuple[Evaluation, Scores]]:
    """Embed and score one task after another."""
    job = ModelRunOptions.among(flags)
    name = default_name(job.model) if job.model_name == "custom" else job.model_name
    dataset, model, stores = Dataset(job.dataset_dir, job.card), ModelCaller(job.model), []
    tasks = set[str](job.tasks or ()) or {task for task in TASKS if not dataset.lacks(task)} or set(TASKS)
    options = {task: group.among(flags) for task, group in TASKS.items() if task in tasks}
    warn_of_ignored(flags, options)
    if not job.tasks and (absent := sorted(TASKS.keys() - options)):
        say(f"The dataset has no data for {' or '.join(absent)}, which will not be scored.", stderr=True)
    dataset.refuse_as_output(job.output_dir)
    results.refuse_as_output(job.output_dir)
    for task in options:  # Every task is checked before any time is spent on one.
        folders = {"embeddings": job.output_dir / "embeddings" / task, "output_dir": job.output_dir / task}
        task_job = EvaluateOptions.among(flags | folders | {"model_name": name})
        stores.append(EmbeddingStore(Evaluation(task, dataset, task_job, options[task]), job, model))
    shown: set[str] = set()
    for store in stores:
        with store.evaluation.log.recording():
            store.probe(shown)
    if job.overwrite:  # Nothing is deleted until the model has passed its probes on every task.
        for store in stores:
            store.discard()
    home = job.output_dir / "embeddings"
    with scratch_folder(home, home.glob("*/.?????????-????????.parquet.????????.tmp")) as scratch:
        # Stored embeddings are verified first, so that a model that is refused has written nothing.
        for store in sorted(stores, key=lambda store: not store.files()):
            store.open(scratch)
        while stores:  # A finished task is dropped, to free its memory.
            evaluation = (store := stores.pop(0)).evaluation
            replaced = results.what_would_be_lost(evaluation.folder, evaluation.config)
            with evaluation.log.recording():
                store.fill()
                evaluation.leave_out(store.skipped)
            if job.embed_only:
                say(f"The embeddings for {evaluation.plan.description} are in {store.folder}", stderr=True)
            elif scores := evaluation.score(store.verify(), store.quartet_files()):
                if replaced:
                    say(f"These scores replace others in {evaluation.folder} ({replaced}).", stderr=True)
                yield evaluation, scores
