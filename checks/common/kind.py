"""Put together all checks of a config: those that its model implies, and those of its kind's package."""

import importlib
import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from checks.common.counts import Counts, counts_check
from checks.common.model_rules import checks_from_model
from checks.engine.batch import Batch
from checks.engine.check import Check, Step
from schemas.models import model_for
from schemas.shape import Shape


@dataclass(frozen=True)
class KindChecks:
    """What a package in `checks.kinds` adds to the checks that are derived from its kind's model."""

    checks: Sequence[Check] = ()
    counts: type[Counts] = Counts
    """The class that measures the kind's own figures."""
    measurements: Mapping[str, Step[Batch]] = field(default_factory=dict)
    """Steps that record measurements beside the verdict of one of the model's checks, by its name."""


def checks_of(config: str, shape: Shape) -> list[Check]:
    """Return the checks of a config, under its own name and in the order of a report."""
    kind = shape.kind_of(config)
    package = f"checks.kinds.{kind.name}"
    own: KindChecks = (
        importlib.import_module(package).CHECKS if importlib.util.find_spec(package) else KindChecks()
    )
    checks = [
        replace(check, batch_step=own.measurements.get(check.name))
        for check in checks_from_model(model_for(config, shape))
    ]
    if kind.in_release:
        checks.append(counts_check(config, own.counts))
    return checks + [check.for_config(config) for check in own.checks]
