"""Score windows of every trajectory."""

import hashlib
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from gce_eval.distances import is_fingerprint
from gce_eval.embedding_files import files_in, open_embeddings
from gce_eval.energy_metrics import score_window
from gce_eval.estimators import Array, finite
from gce_eval.matrices import Embeddings, Matrix, checked_rows
from gce_eval.options import MetricVersion, RunOptions, TrajDistance, TrajOptions
from gce_eval.plan import Evaluation, Mean, Scores, Workers
from schemas.errors import CannotRun, InvalidData, listed
from schemas.loading.rows import Rows
from schemas.model.rule import Rule
from schemas.precision import REMEDY
from schemas.traj_energies import TrajEnergies

if TYPE_CHECKING:
    from schemas import Release

WINDOW_COLUMNS = ("mol_type", "sample_start", "sample_end")
_DEFAULT = TrajOptions()
_PRECISION_CHECK = "traj_energies.float64"
_LEGACY_ORDER = (
    "aspirin azobenzene benzene ethanol malonaldehyde toluene naphthalene paracetamol salicylic uracil"
)
_HEADLINE = "spearman kendall iso_R2 dCor cka_rbf EJS ROC_AUC PR_AUC TS Smoothness KS W1"


def evaluate_traj(
    embeddings: Mapping[str, Embeddings],
    energies: Mapping[str, ArrayLike],
    *,
    metric_version: MetricVersion = _DEFAULT.metric_version,
    n_samples: int = _DEFAULT.n_samples,
    window: int = _DEFAULT.window,
    random_seed: int = _DEFAULT.random_seed,
    window_scheme: Literal["legacy", "shared"] = _DEFAULT.window_scheme,
    legacy_traj_len: int = _DEFAULT.legacy_traj_len,
    metric_embed: TrajDistance = _DEFAULT.metric_embed,
    time_ordered: bool = _DEFAULT.time_ordered,
    energy_precision_check: Literal["error", "warn", "ignore"] = _DEFAULT.energy_precision_check,
    n_jobs: int = 1,
) -> Scores:
    """Score each molecule in `embeddings`, a row per frame; `energies` is as from `Release.energies()`.

    Raises ValueError for embeddings that do not fit, float32 energies or an option out of range, and
    `schemas.CannotRun` for a molecule without energies or a window that does not fit.
    """
    options = TrajOptions.among(locals() | {"molecules": list(embeddings)})
    series = {name: np.asarray(values, np.float64) for name, values in energies.items()}
    for name, values in series.items():
        if values.ndim != 1 or not np.isfinite(values).all():
            raise ValueError(f"the energies of {name} are not a list of finite numbers")
    starts = _draw_windows(series, options)
    given = {_resolve(name, series): rows for name, rows in embeddings.items()}
    rows = {name: checked_rows(f"embeddings[{name}]", given[name], len(series[name])) for name in starts}
    return _score(starts, {name: rows[name].__getitem__ for name in rows}, series, options, Workers(n_jobs))


def plan(release: "Release", run: RunOptions, scratch: Path, options: TrajOptions) -> Evaluation:
    energies = release.energies(allow=[_PRECISION_CHECK])  # applied below, to the selected molecules
    starts = _draw_windows(energies, options)
    readers = {name: _matrix(run, name, len(energies[name]), scratch / name).read for name in starts}
    description = (
        f"{sum(map(len, starts.values())):,} windows of {len(starts)} molecules, from {run.embeddings}"
    )
    return Evaluation(description, partial(_score, starts, readers, energies, options))


def _matrix(run: RunOptions, name: str, frames: int, scratch: Path) -> Matrix:
    if not run.embeddings.is_dir():
        with open_embeddings(run.embeddings) as file:
            return file.matrix(file.require(name), frames, scratch)
    present = files_in(run.embeddings)
    found = [path for path in present if path.stem == name]
    if len(found) != 1:
        raise CannotRun(
            f"{run.embeddings} should hold one {name}.npz, .npy or .pkl, but has "
            f"{listed([path.name for path in found or present])}" + ("" if found else "; see --molecules")
        )
    with open_embeddings(found[0]) as file:
        return file.matrix(file.choose(run.embedding_key, ["arr_0"]), frames, scratch)


def _resolve(name: str, energies: Mapping[str, Array]) -> str:
    for candidate in (name, name.lower(), f"rmd17_{name.lower()}"):
        if candidate in energies:
            return candidate
    raise CannotRun(f"there are no energies for {name}, only for {listed(energies)}")


def _draw_windows(energies: Mapping[str, Array], options: TrajOptions) -> dict[str, list[int]]:
    """The window starts of each selected molecule, in the order of the output."""
    names = [_resolve(name, energies) for name in options.molecules] if options.molecules else list(energies)
    for name in names:
        _check_precision(name, energies[name], options)
    window, legacy = options.window, options.window_scheme == "legacy"
    rng, starts = np.random.default_rng(options.random_seed), {}
    for name, values in energies.items():
        room = (options.legacy_traj_len if legacy else len(values)) - window
        if room <= 0:
            limit = "--legacy-traj-len" if legacy else f"the frame count of {name}"
            raise CannotRun(f"--window ({window:,}) must be less than {limit} ({room + window:,})")
        rng = np.random.default_rng(options.random_seed) if legacy else rng
        size = options.n_samples if legacy else min(options.n_samples, room)
        starts[name] = rng.integers(0, room, size=size).tolist()
        if name in names and max(starts[name]) + window > len(values):
            raise CannotRun(
                f"a window ends at frame {max(starts[name]) + window:,}, but {name} has {len(values):,} "
                "frames; set --legacy-traj-len to that number, or use --window-scheme shared"
            )
    if legacy:
        usual = [f"rmd17_{name}" for name in _LEGACY_ORDER.split()]
        names = [name for name in (*usual, *energies) if name in names]
    return {name: starts[name] for name in names}


def _check_precision(name: str, energies: Array, options: TrajOptions) -> None:
    """The loaders' rule, on one molecule."""
    if options.energy_precision_check == "ignore":
        return
    row = Rows(pa.table({"mol_type": [name], "energies": [energies]}), TrajEnergies)
    for failure in row.failures([Rule(_PRECISION_CHECK)]):
        for failed in failure.rows():
            message = f"{name}: {row.message(failed)}; {REMEDY}"
            if options.energy_precision_check == "error":
                message += ", or score them as they are with --energy-precision-check warn"
                raise InvalidData(
                    message, check=_PRECISION_CHECK, code=failed.code, config=row.config, key=name
                )
            warnings.warn(message, stacklevel=4)


def _score_one(options: TrajOptions, task: tuple[Array, Array]) -> dict[str, float]:
    return score_window(*task, options)


def _score(
    starts: dict[str, list[int]],
    readers: Mapping[str, Callable[[slice], Array]],
    energies: Mapping[str, Array],
    options: TrajOptions,
    workers: Workers,
) -> Scores:
    windows = [(name, start, start + options.window) for name in starts for start in starts[name]]
    tasks = ((readers[name](slice(start, end)), energies[name][start:end]) for name, start, end in windows)
    results = workers.map(partial(_score_one, options), tasks, len(windows))
    rows = pa.Table.from_pylist(
        [
            dict(zip(WINDOW_COLUMNS, at, strict=True)) | scores
            for at, scores in zip(windows, results, strict=True)
        ]
    )
    summary = []
    for metric in sorted(set(rows.column_names) - set(WINDOW_COLUMNS)):
        values = finite(rows[metric].to_numpy())
        mean, spread = (values.mean(), values.std(ddof=1)) if len(values) > 1 else (np.nan, np.nan)
        ci95 = 1.96 * spread / np.sqrt(max(len(values), 1))
        summary.append({"metric": metric, "mean": mean, "ci95": ci95, "n": len(values)})
    details = {
        "molecules": list(starts),
        "metric_embed_resolved": {
            name: "tanimoto" if is_fingerprint(readers[name](slice(1))) else options.metric_embed
            for name in starts
        },
        "window_starts": starts,
        "energy_sha256": {name: hashlib.sha256(energies[name].tobytes()).hexdigest() for name in starts},
    }
    return Scores(rows, pa.Table.from_pylist(summary), details)


def means(scores: Scores) -> list[Mean]:
    pooled = {row["metric"]: row["mean"] for row in scores.summary.to_pylist()}
    names = scores.rows["mol_type"].to_numpy()
    return [
        Mean(metric, pooled[metric], len(set(names[np.isfinite(scores.rows[metric].to_numpy())])))
        for metric in _HEADLINE.split()
    ]
