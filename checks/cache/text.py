"""Render a scan and a plan of removals as lines for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from checks.cache.removal import Removal
from checks.cache.report import CacheReport, Copy
from schemas.support.output import counted

MAX_UNEXAMINED = 10
CAUSES = {
    "old-revision": "from an old revision",
    "own-cast": "cast by your own code",
    "unknown": "from an old revision, or cast by your own code",
    None: None,
}


def report_lines(report: CacheReport) -> Iterator[str]:
    if not report.roots:
        yield "There is no Hugging Face cache and no data/hf here. Name a folder to scan it."
        return
    yield f"Scanned {counted(report.files, 'files')} in"
    yield from (f"  {root}" for root in report.roots)
    for copy in sorted(report.copies, key=lambda copy: copy.status):
        yield ""
        yield from _copy_lines(copy)
    if report.unexamined:
        yield ""
        yield from (f"not examined  {path}: {reason}" for path, reason in report.unexamined[:MAX_UNEXAMINED])
    yield ""
    yield summary(report)


def _copy_lines(copy: Copy) -> Iterator[str]:
    yield f"{copy.status}  {copy.path}"
    facts = (copy.form, f"revision {copy.revision or 'unknown'}", CAUSES[copy.cause])
    yield f"  form    {', '.join(filter(None, facts))}"
    yield from (f"  link    {link}" for link in copy.links)
    if copy.remedy:
        yield f"  found   {copy.evidence}"
        yield f"  remedy  {copy.remedy}"


def summary(report: CacheReport) -> str:
    counts = Counter(copy.status for copy in report.copies)
    statuses = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    copies = counted(len(report.copies), "copies", "copy")
    text = f"{copies} of traj_energies: {statuses}." if counts else "No copy of traj_energies was found."
    if report.unexamined:
        text += f" {counted(len(report.unexamined), 'paths')} could not be examined."
    return text


def plan_lines(plan: Sequence[Removal]) -> Iterator[str]:
    yield "--fix will remove:"
    for removal in plan:
        if removal.folder:
            yield f"  {removal.folder}, a folder that holds"
        yield from (f"    {path.name}" if removal.folder else f"  {path}" for path in removal.paths)
        yield from (f"    ({path.name} is kept, in {removal.aside})" for path in removal.kept)
        yield from (f"    (your link {link} stays, and will lead nowhere)" for link in removal.orphans)
