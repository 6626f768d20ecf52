"""Decide which of the candidate's warnings the baseline has too, so that they do not stop a release.

Each function returns two masks: the candidate's warnings that are new, and the baseline's that are gone.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from checks.comparing.conformers import CHUNK, Matched
from checks.comparing.findings import BY_CODE, FindingSet
from checks.comparing.rows import UNMATCHED, Side
from checks.engine.claim import Claim
from checks.engine.results import Finding
from checks.engine.signatures import Records
from molblocks.blocks import Signatures
from molblocks.shapes import occur_among
from schemas.validation.columns import Integers, Mask, owners_and_positions

SLACK = 0.05
"""A measured value may grow by this share, since dropping a few conformers moves a config's statistics."""
ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def holds_nothing_new(matched: Matched) -> bool:
    """Say whether a config has at most lost conformers or rows, or is only split into other files.

    Dropping a faulty conformer lets the checks judge its row, and splitting a file repeats its warnings.
    Such a warning is about data which was released already.
    """
    candidate, baseline, rows, conformers = matched
    return bool(
        candidate.index.model.traits().mol_blocks
        and (conformers.is_removed.any() or not len(rows.changed))
        and conformers.is_same.all()
        and candidate.columns == baseline.columns
        and not (
            len(rows.added)
            or len(rows.moved)
            or rows.changed_columns.keys() & candidate.index.model.traits().key
        )
        and _are_intact(matched, rows.changed).all()
    )


def unpaired_in_rows(new: FindingSet, old: FindingSet, matched: Matched | None) -> tuple[Mask, Mask]:
    """Compare the warnings about rows and conformers.

    A warning is excused by one of the same code on the same conformer, wherever that has moved. It is also
    excused by one anywhere in its row, if the row at most lost conformers or had its key corrected: some
    findings stand at a row's first conformer, whichever that is.
    """
    if matched is None:  # The config is new, or its files are the baseline's.
        ours, theirs = (one.signatures(*BY_CODE, "row", "conformer") for one in (new, old))
        return ~np.isin(ours, theirs), ~np.isin(theirs, ours)
    codes, old_codes = new.signatures(*BY_CODE), old.signatures(*BY_CODE)
    rows, old_rows = new.numbers("row"), old.numbers("row")
    is_intact = _are_intact(matched, rows)
    ours, theirs = _mixed(codes, matched.rows.match[rows]), _mixed(old_codes, old_rows)
    is_new, is_gone = ~(is_intact & np.isin(ours, theirs)), ~np.isin(theirs, ours[is_intact])
    if matched.candidate.index.model.traits().mol_blocks and is_new.any():
        at, own = _warned_conformers(matched.candidate, rows, new.numbers("conformer"), is_new)
        old_at, other = _warned_conformers(matched.baseline, old_rows, old.numbers("conformer"), True)
        is_new[at] = ~_occur(own, codes[at], other, old_codes[old_at])
        is_gone[old_at] &= ~_occur(other, old_codes[old_at], own, codes[at])
    return is_new, is_gone


def _mixed(signatures: np.ndarray, numbers: np.ndarray) -> Signatures:
    """Return a signature of each pair."""
    return np.asarray(
        (signatures.astype(np.uint64) * ODD_MULTIPLIER + numbers.astype(np.uint64)) * ODD_MULTIPLIER
    )


def _warned_conformers(
    side: Side, rows: Integers, conformers: Integers, among: Mask | bool
) -> tuple[Integers, Records]:
    """Return the positions of those of the findings that are about one conformer, and its record."""
    if not side.index.model.holds_lists():  # A frame is a row and a conformer at once.
        conformers = np.zeros_like(conformers)
    at = np.flatnonzero(among & (conformers != UNMATCHED) & (conformers < side.lengths[rows]))
    return at, side.signatures.conformers(side.starts[rows[at]] + conformers[at])


def _occur(ours: Records, our_labels: Signatures, theirs: Records, their_labels: Signatures) -> Mask:
    """Return a mask of our conformers that they have too, with the same atoms, shape and label."""

    def kinds(records: Records, labels: Signatures) -> np.ndarray:
        return (_mixed(_mixed(labels, records["atoms"]), records["bonds"]) >> np.uint64(32)).astype(np.uint32)

    # A block that cannot be parsed has no shape, and is known by its text.
    is_exact = np.isin(_mixed(our_labels, ours["exact"]), _mixed(their_labels, theirs["exact"]))
    is_alike = occur_among(
        kinds(ours, our_labels), ours["shape"], kinds(theirs, their_labels), theirs["shape"]
    )
    return np.asarray(is_exact | is_alike)


def _are_intact(matched: Matched, rows: Integers) -> Mask:
    """Return a mask of these rows of the candidate that at most lost conformers or had the key corrected."""
    candidate, baseline, diff, _ = matched
    is_intact = diff.match != UNMATCHED
    changed = np.intersect1d(diff.changed, rows)
    has_lost = candidate.lengths[changed] < baseline.lengths[diff.match[changed]]
    # A row that lost a conformer lost its items in the other lists too, so those are compared item by item.
    is_intact[changed[~has_lost & np.isin(changed, diff.changed_beside_conformers)]] = False
    changed = changed[is_intact[changed]]
    for start in range(0, len(changed) if candidate.index.model.traits().mol_blocks else 0, CHUNK):
        some = changed[start : start + CHUNK]
        (owners, own), (old_owners, other) = _of_rows(candidate, some), _of_rows(baseline, diff.match[some])
        labels, old_labels = _mixed(own["aligned"], owners), _mixed(other["aligned"], old_owners)
        is_intact[some[owners[~_occur(own, labels, other, old_labels)]]] = False
    return np.asarray(is_intact[rows])


def _of_rows(side: Side, rows: Integers) -> tuple[Integers, Records]:
    """Return the records of all conformers of these rows, each with its row's position among them."""
    owners, within_rows = owners_and_positions(side.lengths[rows])
    return owners, side.signatures.conformers(side.starts[rows][owners] + within_rows)


def unpaired_without_rows(
    new: FindingSet, old: FindingSet, checks: Mapping[str, Claim], *, by_file: bool
) -> tuple[Mask, Mask]:
    """Compare the warnings about files, configs and the README, which must be no worse than the baseline's.

    Each warning of the baseline excuses one at most. With `by_file`, the revisions have the same file names,
    so that a warning is excused only in its own file.
    """

    def subjects(findings: Iterable[tuple[str, Finding]]) -> Iterator[tuple[object, str, Finding]]:
        for check, one in findings:
            # Without a key or a value, only the message says what was found, as with a licence.
            what = one.key or (one.message if one.value is None else None)
            yield (check, one.code, what, one.file if by_file else None), check, one

    ours, theirs = (list(subjects(side.log.findings())) for side in (new, old))
    is_new, is_gone = np.ones(len(ours), np.bool_), np.ones(len(theirs), np.bool_)
    unused = defaultdict(list)
    for position, (subject, _, _) in enumerate(theirs):
        unused[subject].append(position)
    for position, (subject, check, one) in enumerate(ours):
        excuses = [at for at in unused[subject] if _is_no_worse(checks[check], one, theirs[at][2].value)]
        if excuses:  # The closest one is used up, which leaves the worse ones for worse warnings.
            excuse = min(excuses, key=lambda at: abs((theirs[at][2].value or 0) - (one.value or 0)))
            unused[subject].remove(excuse)
            is_new[position] = is_gone[excuse] = False
    return is_new, is_gone


def _is_no_worse(check: Claim, finding: Finding, before: float | None) -> bool:
    now = finding.value
    if now is None or before is None:
        return True
    is_count = now.is_integer() and before.is_integer()
    is_near = not is_count and abs(now - before) <= SLACK * abs(before)
    return is_near or bool(check.severity(finding.code, now) <= check.severity(finding.code, before))
