"""Render a report as one self-contained page, which has no script and loads nothing from elsewhere."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from checks.reports import wording
from checks.reports.charts import charts_of
from checks.reports.drawings import pictures_of
from checks.reports.next_steps import next_command
from checks.reports.report import Report
from schemas.support.output import printable

FINDINGS_OPEN = 3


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
        findings_open=FINDINGS_OPEN,
    )
