"""Say which of several pinned revisions a copy is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from checks.engine.executor import Executor
from checks.files.undeclared import undeclared_configs
from checks.options import PathLike
from checks.revision.hashing import digests_of
from checks.runs.copies import Likeness, StoredCopy, compare_with_any
from checks.runs.pins import Pin
from checks.runs.request import open_source
from schemas.shape import Shape
from schemas.sources.served import altered_by_readme, as_served
from schemas.sources.source import Source


@dataclass(frozen=True)
class Identification:
    source: str
    comparisons: Mapping[str, Mapping[str, Likeness]]
    """The results by config, and then by the pin's label."""
    remarks: Mapping[str, Sequence[str]]
    """What else is worth knowing about each config."""

    def _labels_where_all(self, *outcomes: str) -> list[str]:
        labels = next(iter(self.comparisons.values()))
        return [
            label
            for label in labels
            if all(by_pin[label].outcome in outcomes for by_pin in self.comparisons.values())
        ]

    @property
    def matching(self) -> list[str]:
        """The pins that match every config."""
        return self._labels_where_all("same bytes", "same rows")

    @property
    def possible(self) -> list[str]:
        """The pins from which no config is known to differ."""
        return self._labels_where_all("same bytes", "same rows", "cannot tell")

    @property
    def exit_code(self) -> int:
        return 0 if self.matching else 2 if self.possible else 1

    def lines(self) -> Iterator[str]:
        """Yield a line for each config and pin, and then the conclusion."""
        config_width = max(map(len, self.comparisons)) + 2
        for config, by_pin in self.comparisons.items():
            label_width = max(map(len, by_pin)) + 2
            results = [
                f"{label:<{label_width}}{one.outcome}" + (f": {one.detail}" if one.detail else "")
                for label, one in by_pin.items()
            ]
            for number, text in enumerate([*results, *self.remarks.get(config, ())]):
                yield f"{'' if number else config:<{config_width}}{text}"
        if self.matching:
            yield f"MATCH  {self.source} is the revision of {' and of '.join(self.matching)}."
        elif self.possible:
            yield f"UNKNOWN  {self.source} may be the revision of {' or of '.join(self.possible)}."
        else:
            yield f"NO MATCH  {self.source} is none of these revisions."


FLOAT32_REMARK = "its energies are float32 casts, and not rMD17's float64 values"
ORDER_REMARK = "`load_dataset` serves its files in another order than their numbers, and that order counts"


def identify(
    source: PathLike, pins: Sequence[Pin], executor: Executor, config: str | None = None
) -> Identification:
    """Compare every config of the source, or only the named one, with each pin."""
    declared = {one.name: one for pin in pins for one in pin.shape.declared_configs}
    shape = Shape(declared_configs=tuple(declared.values()))
    stored = open_source(source, shape.configs_named(config), shape)
    served = as_served(stored)
    comparisons: dict[str, Mapping[str, Likeness]] = {}
    remarks: dict[str, list[str]] = {}
    for name, files in served.configs.items():
        # A config that was saved on its own may have lost its name, and can then be any config of its kind.
        is_nameless = config is None and len(served.configs) == 1 and not _is_named(served, name)
        names = [name, *shape.configs_like(shape.kind_of(name).name)] if is_nameless else [name]
        copy = StoredCopy(files, pins, executor, altered_by_readme(served, name))
        comparisons[name] = {pin.label: compare_with_any(copy, pin, names) for pin in pins}
        remarks[name] = [FLOAT32_REMARK] if copy.has_float32_energies else []
        for pin in (pin for pin in pins if remarks[name] and pin.label.lower() == "published"):
            comparisons[name] = {
                **comparisons[name],
                pin.label: Likeness("other rows", "it has float64 energies"),
            }
        if files.files != stored.configs[name].files:
            remarks[name].append(ORDER_REMARK)
    if config is None:
        comparisons |= _compare_the_rest(served, pins, executor)
    for file in served.unidentified:
        comparisons[file.name] = {pin.label: Likeness("cannot tell", "it is unreadable") for pin in pins}
    return Identification(served.label, comparisons, remarks)


def _is_named(source: Source, config: str) -> bool:
    """Say whether the README or a folder gives the config's name, rather than just its columns."""
    folders = (
        source.root.name,
        *(part for file in source.files for part in PurePosixPath(file.name).parent.parts),
    )
    return config in folders or config in (source.readme.config_names if source.readme else ())


def _compare_the_rest(
    source: Source, pins: Sequence[Pin], executor: Executor
) -> dict[str, dict[str, Likeness]]:
    """Compare the data that no pin declares. Only a manifest can vouch for it, by its bytes."""
    digests = digests_of(replace(source, configs={}), executor, {})
    comparisons = {}
    for name, files in undeclared_configs(source).items():
        comparisons[name] = {
            pin.label: Likeness("same bytes")
            if all(
                file.name in digests and pin.unknown_files.get(file.name) == digests[file.name]
                for file in files
            )
            else Likeness("cannot tell", "no such config is pinned")
            for pin in pins
        }
    return comparisons
