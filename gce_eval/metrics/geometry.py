"""The geometry axis: how well embedding distances follow RMSD, for a stack of molecules of one size."""

from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
from rdkit import Chem, rdBase
from scipy.spatial.distance import squareform

from gce_eval.arrays import EPS, Array, is_fingerprint
from gce_eval.kernels import ranks
from gce_eval.metrics import Metric, distances
from gce_eval.metrics import statistics as stats
from gce_eval.options import RotationOptions
from molblocks.blocks import HYDROGEN, Blocks
from molblocks.rmsd import TooSymmetric, automorphisms, superposed_matrix
from molblocks.scanner import scan

_PAPER_MIN_KENDALL_CONFORMERS = 11
_MIN_STEP_RADIANS = 1e-9
_PERMUTATIONS, _TRIPLETS = 199, 100_000
# These sanitising steps are skipped for speed, because they neither fail nor change which atoms match.
_SKIPPED_STEPS = (
    Chem.SANITIZE_SETCONJUGATION | Chem.SANITIZE_SETHYBRIDIZATION | Chem.SANITIZE_CLEANUPATROPISOMERS
)


class Stack:
    """The RMSDs and the embedding distances in one space, for m molecules of n conformers each."""

    def __init__(self, rmsd: Array, rows: Array, angles: Array, space: str, options: RotationOptions) -> None:
        self.rmsd, self.rows, self.angles, self.space, self.options = rmsd, rows, angles, space, options
        self.n = rows.shape[1]
        if space == "tanimoto":
            self.delta = distances.tanimoto(rows, np.float32).astype(np.float64)
        elif space == "cosine":
            self.delta = distances.cosine(rows)
        else:
            vectors = rows.astype(np.float64) if options.paper else distances.from_first(rows)
            self.delta = np.sqrt(distances.squared_euclidean(vectors))
        if not options.paper:
            self.delta[distances.are_equal(rows)] = 0
        self.rmsd_pairs, self.delta_pairs = distances.pairs(rmsd), distances.pairs(self.delta)
        self.ranking = ranks.rank(self.delta_pairs, self.rmsd_pairs)

    @cached_property
    def linear_fit(self) -> tuple[Array, Array]:
        """The slope and the intercept of the least-squares line from embedding distance to RMSD."""
        x, y = self.delta_pairs, self.rmsd_pairs
        count, sum_x, sum_y = x.shape[1], x.sum(axis=1), y.sum(axis=1)
        sum_xx, sum_xy = np.square(x).sum(axis=1), (x * y).sum(axis=1)
        determinant = count * sum_xx - sum_x**2 + 1e-24
        if not self.options.paper:  # Without two different distances, the line would be rounding noise.
            determinant[np.ptp(x, axis=1) == 0] = np.nan
        return (count * sum_xy - sum_x * sum_y) / determinant, (sum_xx * sum_y - sum_x * sum_xy) / determinant


def chosen_metrics(options: RotationOptions) -> tuple[Metric[Stack], ...]:
    return ALL_METRICS if options.extra_metrics else METRICS


def spaces(fingerprint: bool, options: RotationOptions) -> list[str]:
    """Return the names of the distances in which these embeddings are scored."""
    return ["tanimoto"] if fingerprint else list(dict.fromkeys(options.metrics))


def score_stack(rmsd: Array, rows: Array, torsion_deg: Array, options: RotationOptions) -> Array:
    """Score RMSDs (m, n, n), embeddings (m, n, d) and torsions (m, n). The result is (m, space, metric)."""
    degrees = torsion_deg.astype(np.float64)
    angles = np.deg2rad(degrees - 360 * np.round(degrees / 360))  # Angles within ±180° stay as they are.
    stacks = (Stack(rmsd, rows, angles, space, options) for space in spaces(is_fingerprint(rows), options))
    scores = [[metric.compute(stack) for metric in chosen_metrics(options)] for stack in stacks]
    return np.moveaxis(np.array(scores), 2, 0)


def _kendall(stack: Stack) -> Array:
    if stack.options.paper and stack.n < _PAPER_MIN_KENDALL_CONFORMERS:
        return np.full(len(stack.rows), np.nan)
    return stack.ranking.kendall


def _kernel_alignment(stack: Stack) -> Array:
    sides = (stack.rmsd_pairs, stack.ranking.y), (stack.delta_pairs, stack.ranking.x)
    if stack.options.paper:
        a, b = (stats.gaussian(side, (stats.quantile(ordered.T, 0.5) + EPS) ** 2) for side, ordered in sides)
    else:
        a, b = (stats.rbf(side, stats.bandwidth(ordered)) for side, ordered in sides)
    return stats.alignment(a, b, stack.n, np.nan if stack.options.paper else 0.0)


def _isotonic_r2(stack: Stack) -> Array:
    return stats.isotonic_r2(stack.ranking.x, stack.ranking.y_by_x, guarded=not stack.options.paper)


def _torsion_spearman(stack: Stack) -> Array:
    turns = distances.pairs(np.abs(stack.angles[:, :, None] - stack.angles[:, None, :]))
    return ranks.rank(stack.delta_pairs, np.minimum(turns, 2 * np.pi - turns)).spearman


def _local_isometry_error(stack: Stack) -> Array:
    rmsd, n, options = stack.rmsd, stack.n, stack.options
    delta = stack.delta / 2 if options.paper and stack.space == "cosine" else stack.delta
    if not options.paper and n < 3:
        return np.full(len(rmsd), np.nan)
    k = min(options.lie_k or (10 if options.paper else 3), n - 1)
    with_self = options.lie_self == "include" if options.lie_self else options.paper
    candidates = rmsd if with_self else rmsd + np.diag(np.full(n, np.inf))
    neighbours = np.argpartition(candidates, k - 1)[..., :k]
    d, x = (np.take_along_axis(matrix, neighbours, axis=2) for matrix in (rmsd, delta))
    error = d / (d.mean(axis=2, keepdims=True) + EPS) - x / (x.mean(axis=2, keepdims=True) + EPS)
    return np.asarray(np.sqrt(np.square(error).mean(axis=2)).mean(axis=1))


def _angular_sensitivity(stack: Stack) -> Array:
    """Return how far the embedding moves per radian, between conformers that are neighbours in torsion."""
    delta, rows, angles = stack.delta, stack.rows, stack.angles
    average, change_of, path = stack.options.angular_variant.split("_")
    molecule, order = np.arange(len(rows))[:, None], np.argsort(angles, kind="stable")
    here, there = (order, np.roll(order, -1, axis=1)) if path == "circular" else (order[:, :-1], order[:, 1:])
    step = np.abs(angles[molecule, here] - angles[molecule, there])
    if path == "circular":
        step = np.minimum(step, 2 * np.pi - step)
    if change_of == "dz" and not is_fingerprint(rows):
        change = np.linalg.norm(np.diff(rows[molecule, order].astype(np.float64), axis=1), axis=2)
    else:
        change = delta[molecule, here, there] / (2 if change_of == "halfdelta" else 1)
    # A step with no change of angle becomes NaN, which sorts last.
    rates = np.sort(change / np.where(step > _MIN_STEP_RADIANS, step, np.nan))
    kept = (step > _MIN_STEP_RADIANS).sum(axis=1)
    if average == "mean":
        return np.asarray(np.nansum(rates, axis=1) / np.where(kept, kept, np.nan))
    row_starts = molecule[:, 0] * rates.shape[1]
    return np.asarray(stats.quantile(rates.ravel(), 0.5, row_starts, np.maximum(kept, 1)))


def _distance_correlation(stack: Stack) -> Array:
    return stats.distance_correlation(stack.rmsd_pairs, stack.delta_pairs, stack.n)


def _stress(stack: Stack) -> Array:
    slope, intercept = stack.linear_fit
    residuals = stack.rmsd_pairs - slope[:, None] * stack.delta_pairs - intercept[:, None]
    total = np.square(stack.rmsd_pairs).sum(axis=1) + 1e-20
    return np.asarray(np.sqrt(np.square(residuals).sum(axis=1) / total))


def _pair_numbers(n: int) -> Array:
    """Return a matrix whose entry [i, j] is the position of that pair in `distances.pairs`."""
    return np.asarray(squareform(np.arange(n * (n - 1) // 2)))


@lru_cache(maxsize=32)
def _shuffled_pairs(n: int) -> Array:
    rng, numbers = np.random.default_rng(0), _pair_numbers(n)
    orders = [rng.permutation(n) for _ in range(_PERMUTATIONS)]
    return np.array([distances.pairs(numbers[np.ix_(order, order)]) for order in orders])


def _mantel_p(stack: Stack) -> Array:
    # Shuffling does not change the variance of the ranks, so their integer products order the correlations.
    d, x = (
        ranks.gather(ranks.centred_ranks(ordered), order.argsort()).astype(np.int64)
        for ordered, order in map(ranks.sort_with_order, (stack.rmsd_pairs, stack.delta_pairs))
    )
    shuffled = _shuffled_pairs(stack.n)
    as_strong = np.array([(abs(b[shuffled] @ a) >= abs(b @ a)).sum() for a, b in zip(d, x, strict=True)])
    return np.where(np.isnan(stack.ranking.spearman), np.nan, (1 + as_strong) / (_PERMUTATIONS + 1))


@lru_cache(maxsize=32)
def _drawn_triplets(n: int) -> tuple[Array, Array, Array]:
    """Draw the toolkit's triplets, and return the pairs ij and ik and the count of each distinct one."""
    rng, numbers = np.random.default_rng(0), _pair_numbers(n)
    i, j, k = (rng.integers(0, n, size=_TRIPLETS) for _ in range(3))
    while (repeats := (i == j) | (i == k) | (j == k)).any():
        j[repeats] = rng.integers(0, n, size=repeats.sum())
        k[repeats] = rng.integers(0, n, size=repeats.sum())
    drawn, times = np.unique(numbers[i, j] * n**2 + numbers[i, k], return_counts=True)
    return drawn // n**2, drawn % n**2, times


def _triplet_order(stack: Stack) -> Array:
    shares = np.full(len(stack.rows), np.nan)
    if stack.n >= 3:
        ij, ik, times = _drawn_triplets(stack.n)
        for molecule, (d, x) in enumerate(zip(stack.rmsd_pairs, stack.delta_pairs, strict=True)):
            wanted, got = np.sign(d[ij] - d[ik]), np.sign(x[ij] - x[ik])
            if wanted.any():
                shares[molecule] = np.average(got == wanted, weights=times * (wanted != 0))
    return shares


def rmsd_matrices(mol_blocks: pa.Array, counts: Array) -> list[Array | str]:
    """Return each molecule's RMSD matrix, or the reason why it has none. `counts` splits up the MolBlocks."""
    blocks, borders = scan(mol_blocks), np.concatenate([[0], np.cumsum(counts)])
    atom_start, xyz = blocks.molecules.atom_start, blocks.molecules.xyz
    # A molecule's blocks nearly always differ only in their coordinates. RDKit then parses just the first.
    like_first = blocks.chemistry == blocks.chemistry[borders[:-1]].repeat(counts)
    plain = blocks.ok & ~blocks.declared_2d & like_first
    hydrogens = np.flatnonzero(blocks.molecules.elements == HYDROGEN)
    plain[np.searchsorted(atom_start, hydrogens, "right") - 1] = False
    all_plain = np.logical_and.reduceat(plain, borders[:-1]).tolist()
    firsts = iter(mol_blocks.take(borders[:-1][all_plain]).cast(pa.large_binary()).to_pylist())
    results: list[Array | str] = []
    with rdBase.BlockLogs():
        for (start, stop), is_plain in zip(pairwise(borders.tolist()), all_plain, strict=True):
            try:
                if is_plain:
                    Chem.SanitizeMol(molecule := _parse(next(firsts)), Chem.SANITIZE_ALL ^ _SKIPPED_STEPS)
                    conformers = xyz[atom_start[start] : atom_start[stop]].reshape(stop - start, -1, 3)
                else:
                    molecule, conformers = _merge(blocks, start, stop)
                results.append(superposed_matrix(conformers, automorphisms(molecule)))
            except (ValueError, RuntimeError, TooSymmetric) as error:  # RDKit raises the first two.
                results.append(f"{type(error).__name__}: {error}")
    return results


def _merge(blocks: Blocks, start: int, stop: int) -> tuple[Chem.Mol, Array]:
    """Return the first conformer's graph and every conformer's coordinates, all without hydrogens."""
    for block in range(start, stop):
        if not blocks.ok[block]:
            cause = blocks.problems[block].detail if block in blocks.problems else "it is missing"
            raise ValueError(f"conformer {block - start} cannot be read: {cause}")
    molecules = [Chem.RemoveHs(_parse(blocks.text(block))) for block in range(start, stop)]
    if len({molecule.GetNumAtoms() for molecule in molecules}) > 1:
        raise ValueError("Failed to merge conformers: atom counts do not match")  # The toolkit's words.
    if not all(molecule.GetConformer().Is3D() for molecule in molecules):
        raise ValueError("a conformer is not 3D")
    return molecules[0], np.array([molecule.GetConformer().GetPositions() for molecule in molecules])


def _parse(text: str | bytes) -> Chem.Mol:
    molecule = Chem.MolFromMolBlock(text, removeHs=False, sanitize=False)
    if molecule is None:
        raise ValueError("RDKit cannot read a conformer")
    return molecule


METRICS: tuple[Metric[Stack], ...] = (
    Metric("A1_spearman", "higher", lambda stack: stack.ranking.spearman, (-1, 1)),
    Metric("A2_kendall", "higher", _kendall, (-1, 1)),
    Metric("G_cka_rbf", "higher", _kernel_alignment, is_diagnostic=True),
    Metric("H_LIE@k", "lower", _local_isometry_error, (0, np.inf), is_diagnostic=True),
    Metric("J_isotonic_R2", "higher", _isotonic_r2),
    Metric("torsion_sp", "higher", _torsion_spearman, (-1, 1)),
    Metric("AS", "higher", _angular_sensitivity, (0, np.inf), is_diagnostic=True),
)
ALL_METRICS: tuple[Metric[Stack], ...] = (
    *METRICS,
    Metric("B_dcor", "higher", _distance_correlation, is_diagnostic=True),
    Metric("C_mantel_r", "higher", lambda stack: stack.ranking.spearman, (-1, 1)),
    Metric("C_mantel_p", "lower", _mantel_p),
    Metric("D_stress1", "lower", _stress),
    Metric("D_fit_a", None, lambda stack: stack.linear_fit[0], (-np.inf, np.inf), is_diagnostic=True),
    Metric("D_fit_b", None, lambda stack: stack.linear_fit[1], (-np.inf, np.inf), is_diagnostic=True),
    Metric("E_triplet_OP", "higher", _triplet_order),
)
