"""The part of `files.metadata` that needs a baseline. It finds lost configs and outdated figures."""

import re

from checks.engine.audit import Audit
from checks.engine.recorder import Recorder
from checks.reports.outcome import Diff
from schemas.card import paired_figures
from schemas.loading.rows import Place
from schemas.sources.readme import Readme

README = "README.md"
SMALLEST_FIGURE = 100
"""Smaller figures are not looked for, because they occur in a README's text by chance."""


def check_readme_kept_up(audit: Audit, old_readme: Readme | None, diff: Diff, out: Recorder) -> None:
    context = audit.plan.context
    source, asked, known = context.source, context.configs, context.card.shape.configs
    served = source.readme.config_names if source.readme else ()
    # A config's own folder, a single file, a cache and `save_to_disk` output hold data alone, and no README.
    is_repository = source.lists_all and any("/" in file.name and file.is_parquet for file in source.files)
    can_tell = not source.readme.problem if source.readme else is_repository
    for name in old_readme.config_names if old_readme and can_tell else ():
        is_asked = name in asked if name in known else context.covers_all_configs
        has_files = name not in known or name in source.configs
        if is_asked and not (name in served and has_files) and name != "default":
            message = f"the baseline serves the config {name}, and this revision does not"
            message += "" if source.readme else ": it has no README"
            out.report("served-differently", message, Place(None, README, key=name))
    figures = [recorder.measurements.get("figures", {}) for recorder in audit.recorders.values()]
    current_figures = {round(value, 1) for some in figures for _, value, _ in paired_figures(some, some)}
    for config in diff.configs if source.readme else ():
        for change in config.figures:
            old = round(change.baseline or 0, 1)
            # A figure such as 100,000 may have changed for one molecule and still be right for the others.
            if old >= SMALLEST_FIGURE and old not in current_figures and _mentions(source.readme, old):
                message = (
                    f"its text still says {old:,.15g}, but {change.figure} is now {change.candidate:,.15g}"
                )
                out.report(
                    "stale-figure",
                    message,
                    Place(config.config, README, key=f"{config.config}.{change.figure}"),
                )


def _mentions(readme: Readme | None, figure: float) -> bool:
    digits = re.escape(f"{figure:,.15g}").replace(",", "[,_ \u00a0\u202f]?")
    return bool(readme and re.search(rf"(?<![\w.,-]){digits}(?!\w|[.,]\d)", readme.prose))
