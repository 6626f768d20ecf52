"""Render a report as one self-contained page, which has no script and loads nothing from elsewhere."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from checks.engine.findings import Cause
from checks.engine.results import CauseCount, CheckResult, Finding
from checks.reports import wording
from checks.reports.drawings import pictures_of
from checks.reports.next_steps import next_command
from checks.reports.report import Report
from checks.rules.traj_energies.alignment import ALIGNMENT, MIN_R_SQUARED
from schemas.kinds import stands_alone
from schemas.models import limits_of
from schemas.shape import PUBLISHED_SHAPE
from threedcs_common.output import printable

FIT_BINS = 40
MIN_BAR = 0.03
"""The least height of a bar, as a share of the plot's, so that one row among a million still shows."""
FINDINGS_OPEN, FILES_OPEN = 2, 3


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    counts: Sequence[int]
    ticks: Sequence[tuple[float, str]]
    """The ticks of the x axis, each as a position from 0 to 1 and a label."""
    faulty: Container[int] = ()
    """The indices of the bars that are drawn as faults."""
    limits: Sequence[float] = ()

    @property
    def heights(self) -> list[float]:
        peak = max(self.counts) or 1
        return [max(count / peak, MIN_BAR) if count else 0.0 for count in self.counts]


def _spacing(config: str, measurements: Mapping[str, Any], errors: int) -> Chart:
    histogram = measurements["closest_pair_histogram"]
    width, rows = histogram["bin_width"], histogram["rows"]
    spacing = measurements.get("spacing", PUBLISHED_SHAPE.rmsd_spacing)
    threshold = min(max(round(spacing / width), 1), len(rows))
    shown = max(2 * threshold, *(index + 2 for index, count in enumerate(rows) if count))
    rows = rows[:shown]
    step = threshold if len(rows) <= 4 * threshold else 2 * threshold
    return Chart(
        f"Closest pair in each {config} row",
        f"Rows by {measurements['convention']} RMSD in Å; the line is the card's {spacing:.3f}. "
        f"The least is {measurements['least_rmsd']:.4f}.",
        rows,
        [(index / len(rows), f"{index * width:.2f}") for index in range(0, len(rows) + 1, step)],
        range(threshold if errors else 0),
        [threshold / len(rows)],
    )


def _sizes(config: str, rows: Mapping[str, int], most: int) -> Chart:
    counts = [0] * (most + 1)
    for size, count in rows.items():
        # An empty row has the index -1, and so is counted in the last bar with the oversized rows.
        counts[min(int(size), most + 1) - 1] += count
    return Chart(
        f"Conformers per {config} row",
        f"Rows by number of conformers; the card allows 1 to {most}.",
        counts,
        [
            ((size - 0.5) / len(counts), str(size))
            for size in sorted({round(most * share / 4) or 1 for share in range(5)})
        ],
        range(most, len(counts)),
    )


def _energies(config: str, molecules: Mapping[str, Any]) -> Chart:
    reduced = [entry for entry in molecules.values() if entry["reduced"]]
    histograms = [entry["remainder_histogram"] for entry in reduced or molecules.values()]
    counts = [sum(column) for column in zip(*(histogram["counts"] for histogram in histograms), strict=True)]
    modulus = histograms[0]["modulus"]
    which = f"the {len(reduced)} of {len(molecules)} molecules that fail" if reduced else "all molecules"
    return Chart(
        f"Spacing of the energies in {config}",
        f"Energies of {which}, modulo {modulus} kcal/mol. Float64 values spread evenly; float32 "
        "values form a comb.",
        counts,
        [(share, f"{share * modulus:g}") for share in (0, 0.5, 1)],
        range(len(counts) if reduced else 0),
    )


def _bond_ratios(config: str, histogram: Mapping[str, Any]) -> Chart:
    counts = [a + b for a, b in zip(histogram["shortest"], histogram["longest"], strict=True)]
    (low, high), width = histogram["limits"], histogram["bin_width"]
    end = width * len(counts)
    return Chart(
        "Shortest and longest bond of each conformer" + ("" if stands_alone(config) else f" in {config}"),
        f"Length over the sum of covalent radii; the lines are the widest limits, {low:.2f} and {high:.2f}. "
        "The last bar holds all that is longer.",
        counts,
        [(tick / end, f"{tick:g}") for tick in (0, 0.5, 1, 1.5, 2)],
        [index for index in range(len(counts)) if not low <= (index + 0.5) * width <= high],
        [low / end, high / end],
    )


def _energy_fit(config: str, r_squared: Mapping[str, float]) -> Chart:
    counts, (worst, least) = [0] * FIT_BINS, min(r_squared.items(), key=lambda entry: entry[1])
    for value in r_squared.values():
        counts[min(max(int(value * FIT_BINS), 0), FIT_BINS - 1)] += 1
    return Chart(
        f"How well the geometries explain the energies in {config}",
        f"Trajectories by cross-validated R²; the line is the limit. The least is {least:.2f}, for {worst}.",
        counts,
        [(tick, f"{tick:g}") for tick in (0, 0.25, 0.5, 0.75, 1)],
        range(round(MIN_R_SQUARED * FIT_BINS)),
        [MIN_R_SQUARED],
    )


def charts_of(report: Report) -> Iterator[Chart]:
    """Yield a chart for each check that recorded a distribution, in the order of the checks."""
    for check in report.checks:
        (config, _, name), measured = check.id.partition("."), check.measurements
        if histogram := measured.get("bond_ratio_histogram"):
            yield _bond_ratios(config, histogram)
        elif "closest_pair_histogram" in measured:
            yield _spacing(config, measured, check.errors + check.waived)
        elif rows := measured.get("conformers_per_row"):
            yield _sizes(config, rows, measured.get("most_conformers") or limits_of()["conformers_per_row"])
        elif measured and name == ALIGNMENT.name:
            yield _energy_fit(config, measured)
        elif measured and name == "float64":
            yield _energies(config, measured)


def _groups_of(check: CheckResult, cause: CauseCount) -> list[list[Finding]]:
    """Return the findings to show for one cause, grouped by row. The worst come first, then the earliest."""
    own = [one for one in check.findings if Cause.of(one) == (cause.kind, cause.code, cause.suspect)]
    worst = {(one.place, one.conformer, one.message) for one in cause.worst}
    first = (
        one
        for one in own or filter(None, [cause.example])
        if (one.place, one.conformer, one.message) not in worst
    )
    return wording.by_row([*cause.worst, *first])


def _with_code(text: str) -> Markup:
    """Turn the backticks in one of our own sentences into code elements."""
    pieces = text.split("`")
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(pieces))


def _inert(value: Any) -> Any:
    """Spell out the control characters of any text that the template prints."""
    return printable(value) if type(value) is str else value


def render_html(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("checks.reports", "."),
        autoescape=True,
        finalize=_inert,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"code": _with_code, "number": "{:,}".format, "pictures": pictures_of}
    troubled, clear = wording.troubled_and_clear(report)
    return environment.get_template("report.html").render(
        report=report,
        wording=wording,
        next_command=next_command,
        charts=list(charts_of(report)),
        troubled=troubled,
        clear=clear,
        with_findings=[check for check in troubled if check.findings],
        groups_of=_groups_of,
        findings_open=FINDINGS_OPEN,
        files_open=FILES_OPEN,
    )
