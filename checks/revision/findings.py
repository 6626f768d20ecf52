"""Which findings of the baseline are fixed in the candidate, and which are new."""

from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from checks.engine.report import CheckResult, FindingChanges

EXAMPLES = 10
IDENTITY = ("check", "code", "config", "key", "file", "conformer")


def is_comparable(check_id: str) -> bool:
    """The candidate's card, digests and mirrors do not describe the baseline."""
    return not check_id.endswith(".counts") and check_id not in (
        "files.checksum",
        "files.mirror",
        "revision.compatible",
    )


def _identity(
    check: str, code: str, config: str | None, key: str | None, file: str | None, item: int | None
) -> int:
    """By key where there is one, so that a finding stays the same when its row moves."""
    return hash((check, code, config, key or file, item))


class FindingSet:
    """A sink that keeps eight bytes of each finding."""

    def __init__(self) -> None:
        self._identities: dict[str | None, list[np.ndarray]] = {}

    def __call__(self, table: pa.Table) -> None:
        found: dict[str | None, list[int]] = {}
        for values in zip(*(table[name].to_pylist() for name in IDENTITY), strict=True):
            if is_comparable(values[0]):
                found.setdefault(values[2], []).append(_identity(*values))
        for config, identities in found.items():
            self._identities.setdefault(config, []).append(np.array(identities, np.int64))

    def within(self, configs: Collection[str]) -> np.ndarray:
        arrays = [array for config in configs for array in self._identities.get(config, [])]
        return np.concatenate([np.zeros(0, np.int64), *arrays])


def only_in(ours: np.ndarray, theirs: np.ndarray, shown: Iterable[CheckResult]) -> FindingChanges:
    own = ours[~np.isin(ours, theirs)]
    listed = [(result.id, finding) for result in shown for finding in result.findings]
    identities = [_identity(name, f.code, f.config, f.key, f.file, f.conformer) for name, f in listed]
    chosen = np.flatnonzero(np.isin(np.array(identities, np.int64), own))[:EXAMPLES]
    return FindingChanges(len(own), tuple(f"{listed[index][0]}: {listed[index][1]}" for index in chosen))
