"""The three axes in plain SciPy, scikit-learn and RDKit: one library call per statistic, no kernels.

This is our own reading of the metrics, not the toolkit's code. It shares nothing with `gce_eval`, so it
serves as the tests' oracle and as the benchmark's baseline.
"""

import warnings
from itertools import combinations

import numpy as np
from rdkit import Chem, DataStructs
from rdkit.Chem import rdMolAlign
from scipy import special, stats
from scipy.spatial.distance import cdist, squareform
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.isotonic import IsotonicRegression

EPS = 1e-12
NAN = float("nan")


def upper(matrix):
    return matrix[np.triu_indices(len(matrix), 1)]


def is_bits(rows):
    return isinstance(rows[0], DataStructs.ExplicitBitVect)


def tanimoto(rows):
    similarity = np.array([DataStructs.BulkTanimotoSimilarity(row, list(rows)) for row in rows])
    np.fill_diagonal(similarity, 1)
    return similarity


def cosine(rows):
    rows = rows.astype(float)
    rows = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + EPS)
    return 1 - np.clip(rows @ rows.T, -1, 1)


def euclidean(rows):
    rows = rows.astype(float)
    squares = (rows**2).sum(axis=1)
    return np.sqrt(np.maximum(squares[:, None] + squares - 2 * (rows @ rows.T), 0))


def rank_correlation(statistic, x, y):
    return NAN if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0 else statistic(x, y).statistic


def isotonic(x, y, guarded=True):
    if guarded and (len(x) < 2 or np.isclose(x.min(), x.max())):
        return NAN
    fitted = IsotonicRegression(out_of_bounds="clip").fit_transform(x, y)
    return 1 - ((y - fitted) ** 2).sum() / (((y - y.mean()) ** 2).sum() + EPS)


def centred(matrix):
    return matrix - matrix.mean(axis=0) - matrix.mean(axis=1, keepdims=True) + matrix.mean()


def align(a, b):
    a, b = centred(a), centred(b)
    return (a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-20)


def bandwidth(values):
    return np.sqrt(np.median(values[values > 0] ** 2) + EPS) if (values > 0).any() else 1.0


def rbf(matrix, sigma):
    kernel = np.exp(-(matrix**2) / (2 * sigma**2 + EPS))
    np.fill_diagonal(kernel, 1)
    return kernel


def dcor(a, b):
    a, b = centred(a), centred(b)
    aa, bb = (a * a).mean(), (b * b).mean()
    return 0.0 if min(aa, bb) <= 1e-20 else np.clip((a * b).mean() / np.sqrt(aa * bb), 0, 1)


def area(statistic, positive, scores):
    return statistic(positive, scores) if 0 < positive.sum() < len(positive) else NAN


def mean(values):
    return np.mean(values) if len(values) else NAN


def energy_window(rows, energies, paper, space="cosine", time_ordered=False):
    n = len(energies)
    if is_bits(rows):
        delta = 1 - tanimoto(rows).astype(np.float32)
    else:
        rows = rows.astype(np.float32)
        u = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + EPS)
        if space == "cosine":
            norms = np.linalg.norm(u, axis=1) + EPS
            delta = (1 - np.clip(u @ u.T / np.outer(norms, norms), -1, 1)) / 2
        else:
            squares = (u * u).sum(axis=1)
            delta = np.clip((squares[:, None] + squares - 2 * (u @ u.T)) / 4, 0, 1)
    delta = delta.astype(np.float16 if paper else np.float32).astype(float)
    np.fill_diagonal(delta, 0)
    gaps = np.abs(energies[:, None] - energies)
    reference = gaps.astype(np.float32).astype(float) if paper else gaps
    z, e, r = upper(delta), upper(gaps), upper(reference)
    widths = [bandwidth(np.concatenate([r, z]))] * 2 if paper else [bandwidth(r), bandwidth(z)]
    rms, tau, enough = np.sqrt((e**2).mean() + EPS), np.quantile(z, 0.75), len(z) >= 10
    sigma = np.median(e) / (np.sqrt(2) * special.erfinv(0.5) + EPS) if paper else rms
    out = {
        "spearman": rank_correlation(stats.spearmanr, r, z),
        "kendall": rank_correlation(stats.kendalltau, r, z),
        "iso_R2": isotonic(r, z) if paper else isotonic(z, r),
        "dCor": dcor(reference, delta),
        "cka_rbf": align(rbf(reference, widths[0]), rbf(delta, widths[1])),
        "EJS_sigma_hat": sigma,
        "EJS_tau": tau,
        "ROC_AUC": area(metrics.roc_auc_score, e > 2 * rms, z) if enough else NAN,
        "PR_AUC": area(metrics.average_precision_score, e > 2 * rms, z) if enough else NAN,
    }
    for tag, size in {"0p1": 0.1, "0p5": 0.5, "1": 1, "2": 2, "3": 3}.items():
        jumps = e > size * sigma
        out |= {f"EJS_lam{tag}": mean(z[jumps] > tau), f"EJS_num_jumps_lam{tag}": jumps.sum()}
    sampled = e
    if paper:
        rng, size = np.random.default_rng(0), min(200_000, len(e))
        i, j = rng.integers(0, n - 1, size=size), rng.integers(1, n, size=size)
        sampled = gaps[i, j][i < j]
    qz, qe = np.quantile(z, 0.9) + EPS, np.quantile(sampled, 0.9) + EPS
    step_z, step_e = np.diag(delta, 1), np.diag(gaps, 1)
    if paper:
        used = np.exp(-(z / qz) / (e / qe + EPS))[e >= 0.2 * qe]
        smooth = np.exp(-step_z / (step_e + 1e-8))
    else:
        smooth = np.exp(-(step_z / qz) / (step_e / qe + EPS))
        used, smooth = (smooth[step_e > 0.2 * qe], smooth) if time_ordered else ([], [])
        z, e = z / qz, e / qe
    return out | {
        "qZ90": qz,
        "qE90": qe,
        "TS": mean(used),
        "used": len(used),
        "Smoothness": mean(smooth),
        "KS": stats.ks_2samp(z, e, method="asymp").statistic if enough else NAN,
        "W1": stats.wasserstein_distance(z, e) if enough else NAN,
    }


def best_rms(mol_blocks):
    parsed = [
        Chem.RemoveHs(Chem.MolFromMolBlock(text, removeHs=False, sanitize=False)) for text in mol_blocks
    ]
    merged = Chem.Mol(parsed[0])
    for other in parsed[1:]:
        merged.AddConformer(other.GetConformer(), assignId=True)
    ids = combinations(range(len(parsed)), 2)
    return squareform([rdMolAlign.GetBestRMS(merged, merged, prbId=j, refId=i) for i, j in ids])


def geometry(rmsd, rows, torsion_deg, paper, space):
    n = len(rmsd)
    if space == "tanimoto":
        delta = (1 - tanimoto(rows).astype(np.float32)).astype(float)
    else:
        delta = cosine(rows) if space == "cosine" else euclidean(rows)
    d, z, angles = upper(rmsd), upper(delta), np.deg2rad(np.array(torsion_deg, float))
    turns = np.abs(angles[:, None] - angles)
    arcs = np.minimum(turns, 2 * np.pi - turns)
    if paper:
        kernels = [np.exp(-(m**2) / (np.median(upper(m)) + EPS) ** 2) for m in (rmsd, delta)]
    else:
        kernels = [rbf(m, bandwidth(upper(m))) for m in (rmsd, delta)]
    errors = []
    for i in range(n):
        near = np.argsort(rmsd[i])[: min(10, n - 1)] if paper else np.argsort(rmsd[i])[1:4]
        a, b = rmsd[i, near], delta[i, near] / (2 if paper and space == "cosine" else 1)
        errors.append(np.sqrt(np.mean((a / (a.mean() + EPS) - b / (b.mean() + EPS)) ** 2)))
    order, rates = np.argsort(angles, kind="stable"), []
    for i, j in zip(order if paper else order[:-1], np.roll(order, -1), strict=False):
        if paper:
            change, step = delta[i, j] / 2, arcs[i, j]
        else:
            change = delta[i, j] if space == "tanimoto" else np.linalg.norm(rows[i].astype(float) - rows[j])
            step = turns[i, j]
        if step > 1e-9:
            rates.append(change / step)
    return {
        "A1_spearman": rank_correlation(stats.spearmanr, d, z),
        "A2_kendall": NAN if paper and n < 11 else rank_correlation(stats.kendalltau, d, z),
        "G_cka_rbf": align(*kernels),
        "H_LIE@k": np.mean(errors) if paper or n >= 3 else NAN,
        "J_isotonic_R2": isotonic(z, d, guarded=not paper),
        "torsion_sp": rank_correlation(stats.spearmanr, z, upper(arcs)),
        "AS": np.median(rates) if rates else NAN,
    }


def silhouette(delta, labels):
    defined = 2 <= len(set(labels)) < len(labels)
    return metrics.silhouette_score(delta, labels, metric="precomputed") if defined else NAN


def clarity(delta, labels):
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    widths = [np.quantile(upper(delta[np.ix_(c, c)]), 0.9) if len(c) > 1 else 0 for c in classes]
    margins = []
    for a, b in combinations(range(len(classes)), 2):
        gap = np.quantile(delta[np.ix_(classes[a], classes[b])], 0.1)
        margins.append((gap - widths[a] - widths[b]) / max(gap, EPS))
    return min(margins)


def kmeans(points, k):
    with warnings.catch_warnings(action="ignore"):  # about duplicate points
        return KMeans(n_clusters=k, n_init=10, random_state=0).fit_predict(points)


def kmedoids(delta, k):
    medoids = list(np.random.default_rng(0).choice(len(delta), size=k, replace=False))
    for _ in range(50):
        before = medoids
        for slot in range(k):
            for candidate in range(len(delta)):
                trial = [*medoids[:slot], candidate, *medoids[slot + 1 :]]
                costs = [delta[chosen].min(axis=0).sum() for chosen in (trial, medoids)]
                if candidate not in medoids and costs[0] + 1e-9 < costs[1]:
                    medoids = trial
        if medoids == before:
            break
    return delta[medoids].argmin(axis=0)


def davies_bouldin(delta, labels, points, paper):
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    if len(labels) < 3 or (not paper and len(classes) == len(labels)):
        return NAN
    if paper or points is None:
        medoids = [c[delta[np.ix_(c, c)].sum(axis=1).argmin()] for c in classes]
        spread = [delta[medoid, c].mean() for medoid, c in zip(medoids, classes, strict=True)]
        apart = delta[np.ix_(medoids, medoids)]
    else:
        centres = np.array([points[c].astype(float).mean(axis=0) for c in classes])
        spread = [
            np.linalg.norm(points[c] - at, axis=1).mean() for at, c in zip(centres, classes, strict=True)
        ]
        apart = cdist(centres, centres)
    ids, margin = range(len(classes)), 0 if paper else EPS
    with np.errstate(all="ignore"):
        return np.mean(
            [np.max([(spread[a] + spread[b]) / (apart[a, b] + margin) for b in ids if b != a]) for a in ids]
        )


def hopkins(points):
    if points is None or len(points) < 10:
        return NAN
    rng, size = np.random.default_rng(0), max(10, len(points) // 10)
    uniform = rng.uniform(points.min(axis=0), points.max(axis=0), size=(size, points.shape[1]))
    chosen = rng.choice(len(points), size=size, replace=False)
    u = sum(np.linalg.norm(points - point, axis=1).min() for point in uniform)
    w = sum(np.linalg.norm(np.delete(points, i, axis=0) - points[i], axis=1).min() for i in chosen)
    return u / (u + w + EPS)


def chirality_parent(rows, labels, paper, space="euclidean"):
    """For a parent with at least two stereoisomers."""
    n, points = len(labels), None if is_bits(rows) else rows
    if points is None:
        delta = judged_on = 1 - tanimoto(rows)
    else:
        delta = judged_on = metrics.pairwise_distances(rows).astype(float)
        if space == "cosine":
            delta = cosine(rows) * (1 - np.eye(n))
            if not paper:
                points, judged_on = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + EPS), delta
    if not paper and points is not None:
        delta[(rows[:, None] == rows).all(axis=2)] = 0
    same, others = labels[:, None] == labels, delta + np.diag([np.inf] * n)
    if paper:
        hits = same[np.arange(n), others.argmin(axis=1)]
    else:
        hits = [same[i, others[i] == others[i].min()].mean() for i in range(n) if same[i].sum() > 1]
    out = {
        "ESA_AUC": area(metrics.roc_auc_score, ~upper(same), upper(delta)),
        "NN1_acc": mean(hits),
        "sil_sup": silhouette(delta, labels),
        "DBI": davies_bouldin(delta, labels, points, paper),
        "clarity": clarity(delta, labels),
        "hopkins": hopkins(points),
    }
    best, chosen = -1, None
    for k in range(2, n):
        clusters = kmedoids(delta, k) if points is None else kmeans(points, k)
        if (score := silhouette(judged_on, clusters)) > best:
            best, chosen = score, (k, clusters)
    if chosen is None:
        return out | dict.fromkeys(["sil_unsup", "k_unsup", "clarity_unsup"], NAN)
    return out | {"sil_unsup": best, "k_unsup": chosen[0], "clarity_unsup": clarity(delta, chosen[1])}
