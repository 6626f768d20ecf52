"""List the configs that a gate cannot compare row by row: removed ones, and those that no check knows."""

from collections.abc import Iterator, Mapping, Sequence

from checks.engine.context import Context
from checks.engine.report import UncomparedConfig
from checks.files.undeclared import undeclared_configs
from checks.revision.baseline import Baseline
from schemas.sources.files import DataFile


def other_configs(
    context: Context, digests: Mapping[str, str], baseline: Baseline
) -> Iterator[UncomparedConfig]:
    """Yield each such config that differs. `digests` has the SHA-256 of the candidate's files."""
    for config in context.configs:
        if config not in context.source.configs:
            yield from _if_removed(config, baseline)
    ours, theirs = undeclared_configs(context.source), undeclared_configs(baseline.source)
    for config in {**theirs, **ours}:
        old, new = theirs.get(config, []), ours.get(config, [])
        if not old or not new:
            yield UncomparedConfig(config, "removed" if old else "added", _rows(old), _rows(new))
        elif [baseline.digests.get(file.name) for file in old] != [digests.get(file.name) for file in new]:
            yield UncomparedConfig(config, "changed", _rows(old), _rows(new))


def _if_removed(config: str, baseline: Baseline) -> Iterator[UncomparedConfig]:
    location = baseline.location
    if location.is_remote:  # The Hub's listing shows whether the config existed, without a download.
        if location.listing(config):
            yield UncomparedConfig(config, "removed")
    elif files := location.open([config]).configs.get(config):
        yield UncomparedConfig(config, "removed", _rows(files.files))


def _rows(files: Sequence[DataFile]) -> int | None:
    """Return the number of rows, or None if there is no file or one was not opened."""
    return sum(file.rows for file in files) if files and all(file.schema for file in files) else None
