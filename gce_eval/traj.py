"""Score windows of every trajectory."""

import hashlib
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from gce_eval.arrays import Array, Reader, finite, is_fingerprint
from gce_eval.embeddings.diagnosis import diagnose
from gce_eval.embeddings.layouts import locate_traj
from gce_eval.embeddings.matrices import Embeddings, checked_rows
from gce_eval.messages import WarningLog, refuse, warn
from gce_eval.metrics.energy import score_window
from gce_eval.options import ScoringOptions, TrajOptions
from gce_eval.plan import LocatedEmbeddings, MoleculeIndex, Scores, ScoringPlan, score_each
from schemas import CannotRun, InvalidData, Release
from schemas.precision import REMEDY, precision_of
from threedcs_common.errors import listed
from threedcs_common.options import flags_of, with_keywords
from threedcs_common.parallel import Executor

CONFIG, CONFORMERS = "traj_energies", "traj_frames"
Starts = dict[str, list[int]]
Energies = dict[str, Array]
WINDOW_COLUMNS = ("mol_type", "sample_start", "sample_end")
_PRECISION_CHECK = "traj_energies.float64"
_FRAMES_COMPARED = 1000
"""Trajectories differ in length, so a copy of another's embeddings is recognised by its first frames."""
_LEGACY_ORDER = (
    "aspirin azobenzene benzene ethanol malonaldehyde toluene naphthalene paracetamol salicylic uracil"
)


@with_keywords(flags_of(TrajOptions, ScoringOptions, without=["molecules", "block_size"]))
def evaluate_traj(
    embeddings: Mapping[str, Embeddings], energies: Mapping[str, ArrayLike], **keywords: Any
) -> Scores:
    """Score how well the distances between embeddings follow the energy gaps, in windows of frames.

    Both mappings are by molecule name and have an entry for each frame, as `Release.energies()` does. Only
    the molecules in `embeddings` are scored.

    Raises ValueError for embeddings that do not fit, float32 energies or an option out of range, and
    `schemas.CannotRun` for a molecule without energies or a window that does not fit.
    """
    options = TrajOptions.among(keywords | {"molecules": list(embeddings)})
    job = ScoringOptions.among(keywords)
    series = {name: np.asarray(values, np.float64) for name, values in energies.items()}
    for name, values in series.items():
        if values.ndim != 1 or not np.isfinite(values).all():
            raise ValueError(f"the energies of {name} are not a list of finite numbers")
    starts = _draw_windows(series, options)
    given = {_full_name(name, series): rows for name, rows in embeddings.items()}
    readers: dict[int, Reader] = {
        shard: checked_rows(f"embeddings[{name}]", given[name], len(series[name])).__getitem__
        for shard, name in enumerate(series)
        if name in given
    }
    located = LocatedEmbeddings(readers, np.zeros(len(series), np.int64))
    with WarningLog(job.allow).recording():
        _check_embeddings(molecules := _index(series, starts), options, located)
        diagnose(molecules, located, _spaces(options))
    return _score(starts, series, options, located, Executor(job.n_jobs))


def plan(release: Release, options: TrajOptions, skipped: Collection[str] = ()) -> ScoringPlan:
    energies = release.energies(allow=[_PRECISION_CHECK])  # Only the selected molecules must pass it.
    starts = {name: some for name, some in _draw_windows(energies, options).items() if name not in skipped}
    return ScoringPlan(
        f"{sum(map(len, starts.values())):,} windows of {len(starts)} molecules",
        _spaces(options),
        molecules := _index(energies, starts),
        partial(locate_traj, release=release),
        partial(_score, starts, energies, options),
        check=partial(_check_embeddings, molecules, options),
        details={"molecules": list(starts)},
    )


def _spaces(options: TrajOptions) -> list[str]:
    return ["tanimoto" if options.metric_embed == "tanimoto" else "energy"]


def _index(energies: Energies, selected: Collection[str]) -> MoleculeIndex:
    """Index the trajectories. Each is a shard of its own, because it may have a file of its own."""
    names, numbers = list(energies), np.arange(len(energies))
    counts = np.array([len(some) for some in energies.values()])
    return MoleculeIndex(pa.array(names), counts, np.isin(names, list(selected)), numbers, numbers)


def _check_embeddings(molecules: MoleculeIndex, options: TrajOptions, located: LocatedEmbeddings) -> None:
    """Refuse embeddings that two trajectories share, or that the chosen distance cannot read."""
    count, owners = min(_FRAMES_COMPARED, molecules.counts[molecules.needed].min()), dict[bytes, str]()
    for shard, read in located.readers.items():
        rows, name = read(located.starts[shard] + np.arange(count)), molecules.keys[shard].as_py()
        refuse_fractions(rows, options)
        if (first := owners.setdefault(hashlib.sha256(rows.tobytes()).digest(), name)) != name:
            refuse("same-embeddings", f"{name} has the embeddings of {first}, frame for frame")


def refuse_fractions(rows: Array, options: TrajOptions) -> None:
    """Refuse vectors that are to be read as bits, but are not whole numbers."""
    if options.metric_embed == "tanimoto" and (rows % 1).any():
        message = "--metric-embed tanimoto takes whatever is not zero for a set bit"
        refuse("tanimoto-on-floats", f"{message}, but these vectors hold fractions; use cosine or euclidean")


def _full_name(name: str, energies: Mapping[str, Array]) -> str:
    for candidate in (name, name.lower(), f"rmd17_{name.lower()}"):
        if candidate in energies:
            return candidate
    raise CannotRun(f"there are no energies for {name}, only for {listed(energies)}")


def _draw_windows(energies: Mapping[str, Array], options: TrajOptions) -> Starts:
    """Draw the first frame of each window as the toolkit does, and return the molecules in its order."""
    names = [_full_name(name, energies) for name in options.molecules or energies]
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
    """Apply the loaders' rule against float32 energies to one molecule, as an error or as a warning."""
    if options.energy_precision_check == "ignore" or not (precision := precision_of(energies)).loss:
        return
    message = f"{name}: the energies have lost precision: {precision}; {REMEDY}"
    if options.energy_precision_check == "error":
        message += ", or score them as they are with --energy-precision-check warn"
        raise InvalidData(message, check=_PRECISION_CHECK, code=precision.loss, config=CONFIG, key=name)
    warn("float32-energies", message)


def _score(
    starts: Starts, energies: Energies, options: TrajOptions, located: LocatedEmbeddings, executor: Executor
) -> Scores:
    def read(name: str, start: int, end: int) -> Array:
        shard = list(energies).index(name)
        return located.readers[shard](slice(located.starts[shard] + start, located.starts[shard] + end))

    windows = [(name, start, start + options.window) for name in starts for start in starts[name]]
    tasks = ((read(name, start, end), energies[name][start:end]) for name, start, end in windows)
    scores = score_each(lambda task: score_window(*task, options), tasks, len(windows), executor)
    results = zip(windows, scores, strict=True)
    rows = pa.Table.from_pylist([dict(zip(WINDOW_COLUMNS, at, strict=True)) | one for at, one in results])
    summary = []
    for metric in sorted(set(rows.column_names) - set(WINDOW_COLUMNS)):
        values = finite(rows[metric].to_numpy())
        mean, spread = (values.mean(), values.std(ddof=1)) if len(values) > 1 else (np.nan, np.nan)
        ci95 = 1.96 * spread / np.sqrt(max(len(values), 1))
        summary.append({"metric": metric, "mean": mean, "ci95": ci95, "n": len(values)})
    details = {
        "molecules": list(starts),
        "metric_embed_resolved": {
            name: "tanimoto" if is_fingerprint(read(name, 0, 1)) else options.metric_embed for name in starts
        },
        "window_starts": starts,
        "energy_sha256": {name: hashlib.sha256(energies[name].tobytes()).hexdigest() for name in starts},
    }
    return Scores(rows, pa.Table.from_pylist(summary), details)
