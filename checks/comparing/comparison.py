"""The input of a check's step on a comparison. It is made from two audits, and changes neither."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from checks.comparing.conformers import Matched, diff_conformers
from checks.comparing.findings import (
    IS_ERROR,
    IS_OF_FILES,
    ROW,
    FindingSet,
    Unpaired,
    comparable,
    unpaired_errors,
)
from checks.comparing.rows import NotComparable, Side, diff_rows
from checks.comparing.warnings import holds_nothing_new, unpaired_in_rows, unpaired_without_rows
from checks.engine.audit import Audit
from schemas.card import paired_figures
from schemas.models import model_for
from schemas.sources.readme import Readme
from schemas.sources.served import altered_by_readme, served_order
from schemas.sources.source import ConfigFiles
from schemas.validation.types import type_name


@dataclass(frozen=True)
class Comparison:
    """One config of the candidate beside the baseline's. Without a config, it is the rest of the release."""

    candidate: Audit
    baseline: Audit
    baseline_readme: Readme | None
    allowed: Collection[str]
    """The codes of the breaking changes that the user allows."""
    config: str | None = None
    state: Literal["identical", "compared", "new", "not_compared"] = "compared"
    obstacle: str | None = None
    """Why the config could not be compared, if it could not."""
    matched: Matched | None = None
    findings: Sequence[tuple[Unpaired, Unpaired]] = ()
    """The new findings and the fixed ones, for each sort of finding."""

    @property
    def changed_figures(self) -> list[tuple[str, float, float]]:
        """The name of each figure of the config that has changed, its old value and its new one."""
        if self.matched is None:
            return []
        counts = (audit.tallies[f"{self.config}.counts"] for audit in (self.baseline, self.candidate))
        pairs = paired_figures(*(tally.measurements.get("figures", {}) for tally in counts))
        rounded = ((name, round(before, 2), round(now, 2)) for name, before, now in pairs)
        return [(name, before, now) for name, before, now in rounded if before != now]


def new_and_fixed(comparison: Comparison, *, of_files_only: bool) -> Iterator[tuple[Unpaired, Unpaired]]:
    """Yield the new and the fixed findings: errors, warnings about a row, and other warnings.

    A config that is `of_files_only` was not audited in the baseline, because its files are the candidate's.
    """
    audits = comparison.candidate, comparison.baseline
    wanted = comparable(comparison.config)
    if of_files_only:
        wanted &= IS_OF_FILES & ROW.is_null()
    sets = [FindingSet(audit.log, wanted) for audit in audits]
    names = [
        [file.name for file in audit.plan.context.source.files if file.config == comparison.config]
        for audit in audits
    ]
    checks, by_file = comparison.candidate.plan.checks, names[0] == names[1]
    for where, unpaired in (
        (IS_ERROR, unpaired_errors),
        (~IS_ERROR & ROW.is_valid(), partial(unpaired_in_rows, matched=comparison.matched)),
        (~IS_ERROR & ROW.is_null(), partial(unpaired_without_rows, checks=checks, by_file=by_file)),
    ):
        new, old = (FindingSet(one.log, where) for one in sets)
        is_new, is_fixed = unpaired(new, old)
        if (
            where is not IS_ERROR
            and is_new.any()
            and comparison.matched
            and holds_nothing_new(comparison.matched)
        ):
            is_new &= new.are_of_files()
        yield Unpaired(new, is_new, where is IS_ERROR), Unpaired(old, is_fixed, where is IS_ERROR)


def match_config(config: str, candidate: Audit, baseline: Audit) -> Matched | None:
    """Match a config's rows and conformers. Return None if it is new, or raise `NotComparable`."""
    ours, theirs = candidate.plan.context.source, baseline.plan.context.source
    if config not in theirs.configs:
        if config in theirs.configs_in_readme:
            raise NotComparable(f"the baseline's README lists {config}, but its files are missing")
        if theirs.unidentified:
            raise NotComparable(f"the baseline's {theirs.unidentified[0].name} is unreadable")
        return None
    if altered := altered_by_readme(theirs, config):
        raise NotComparable(f"the baseline's {config} cannot be compared: {altered}")
    names = [file.name for file in ours.configs[config].files]
    if served_order(ours.readme, config, names) != names:
        raise NotComparable(f"`load_dataset` does not serve the candidate's {config} in its order")
    sides = Side.of(candidate, config, "candidate"), Side.of(baseline, config, "baseline")
    rows = diff_rows(*sides)
    return Matched(*sides, rows, diff_conformers(*sides, rows))


class SchemaChange(NamedTuple):
    column: str
    message: str
    code: str


def _types(files: ConfigFiles) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for field in (field for file in files.files for field in file.schema or ()):
        found.setdefault(field.name, set()).add(type_name(field.type))
    return {name: " and ".join(sorted(kinds)) for name, kinds in found.items()}


def schema_changes(candidate: ConfigFiles, baseline: ConfigFiles) -> Iterator[SchemaChange]:
    new, old = _types(candidate), _types(baseline)
    stated = {
        name: type_name(kind) for name, kind in model_for(candidate.config, candidate.shape).types().items()
    }
    for name in {**old, **new}:
        if new.get(name) != old.get(name):
            message = f"column {name!r} was {old.get(name, 'absent')}, and is now {new.get(name, 'absent')}"
            code = "schema-changed"
            if name in candidate.shape.kind_of(candidate.config).model.types() or name.startswith(
                "__index_level_"
            ):
                code = "schema-repaired" if new.get(name) == stated.get(name) else code
            elif name not in old and name in stated:
                code = "column-added"
            yield SchemaChange(name, message, code)
