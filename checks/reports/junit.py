"""Render a report as JUnit XML, with a test case for each check."""

from xml.etree import ElementTree

from checks.engine.results import CheckResult
from checks.reports import wording
from checks.reports.report import Report
from threedcs_common.output import printable

FINDINGS_PER_CHECK = 100


def _outcome(check: CheckResult) -> tuple[str, str] | None:
    """Return the tag and the message of a check's outcome, or None if it passed or only warned.

    An incomplete check is an error, so that it does not look like a harmless skip.
    """
    if check.status == "failed":
        return "failure", wording.finding_line(check.findings[0])
    if not check.is_complete:
        return "error", f"not examined in full: {check.reason}"
    return ("skipped", f"{check.reason}") if check.status == "skipped" else None


def render_junit(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=f"3dcs-check {report.command}")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in (("verdict", report.verdict), ("source", wording.subject(report))):
        ElementTree.SubElement(properties, "property", name=name, value=printable(value))
    for check in report.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=check.subject, name=check.id)
        # XML cannot carry most control characters, even escaped.
        details = map(
            printable, (wording.coverage(check), *wording.check_details(check, FINDINGS_PER_CHECK, report))
        )
        if outcome := _outcome(check):
            ElementTree.SubElement(case, outcome[0], message=printable(outcome[1])).text = "\n".join(details)
        else:
            ElementTree.SubElement(case, "system-out").text = "\n".join(details)
    for element in (root, suite):
        element.set("tests", str(len(report.checks)))
        element.set("time", f"{report.timings.get('wall', 0):.3f}")
        element.set("failures", str(len(suite.findall("testcase/failure"))))
        element.set("errors", str(len(suite.findall("testcase/error"))))
    # Jenkins's schema, junit-10.xsd, allows this count on a suite but not on the root.
    suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
