import base64
import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

import checks
from checks.reports.html import charts_of, render_html
from checks.reports.junit import render_junit
from checks.reports.markdown import render_markdown
from checks.reports.terminal import print_summary
from checks.sample import Sample
from checks.sample.faults import coordinates, with_coordinates
from schemas import CannotRun
from tests.builders.trials import sound_draft
from tests.faults import FAULTS, plant
from tests.faults.block_edits import with_loose_hydrogen
from tests.helpers import BUILT_IN

HOSTILE = "=cmd|<script>alert(1)</script>``[bold red]x[/]\x1b[2J\x00\u202e\n# ![i](//h) @all |"


@pytest.fixture(scope="module")
def report(tmp_path_factory, sample):
    draft = sound_draft().copy()
    for name in (
        "mirrored-conformer",
        "close-conformers",
        "float32-energies",
        "wrong-torsion",
        "other-element-rotation",
        "other-unit-rotation",
    ):
        plant(draft, name)
    draft.rows["chirality"][0]["key"] = draft.rows["rotation"][1]["key"] = HOSTILE
    draft.rows["rotation"][2]["mol_blocks"][0] += HOSTILE
    written = Sample(tmp_path_factory.mktemp("hostile"))
    draft.write(written.folder)
    return checks.gate(written.folder, baseline=sample.folder, card=written.card, jobs=1)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def summary(report, **options):
    output = io.StringIO()
    print_summary(report, Console(file=output, **options))
    return output.getvalue()


def test_json_has_the_contracts_fields_and_reads_back(report, tmp_path):
    document = json.loads(report.to_json())
    assert document["format"] == 1
    assert document["verdict"] == "fail"
    assert [check["id"] for check in document["checks"]] == list(BUILT_IN)
    entry = next(check for check in document["checks"] if check["id"] == "chirality.key")
    assert {"status", "reason", "unit", "examined", "unexamined", "errors", "warnings", "waived"} <= set(
        entry
    )
    assert {"level", "code", "config", "file", "file_row", "row", "key", "conformer", "message"} <= set(
        entry["findings"][0]
    )
    assert entry["findings"][0]["key"] == HOSTILE
    (tmp_path / "report.json").write_text(report.to_json())
    assert checks.load_report(tmp_path / "report.json") == report
    (tmp_path / "report.json").write_text(json.dumps(document | {"format": 2}))
    with pytest.raises(CannotRun, match="format is 2"):
        checks.load_report(tmp_path / "report.json")


def test_html_is_self_contained_and_shows_data_as_text(report):
    html = render_html(report)
    page = Page(html)
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    links = [
        value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")
    ]
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in links)
    assert "<script>alert(1)</script>" in page.text
    assert not set("\x1b\x00\u202e") & set(html)
    assert (
        html.index("<h1>fail")
        < html.index("claims</h2>")
        < html.index("Changes since")
        < html.index("Findings</h2>")
    )
    assert all(check_id in page.text for check_id in BUILT_IN)


def test_html_draws_the_centre_and_the_pair(report):
    images = {
        attributes["alt"]: attributes["src"]
        for tag, attributes in Page(render_html(report)).tags
        if tag == "img"
    }
    drawings = {alt: base64.b64decode(src.partition(",")[2]).decode() for alt, src in images.items()}
    assert "<ellipse" in next(svg for alt, svg in drawings.items() if "marked" in alt)
    assert next(svg for alt, svg in drawings.items() if "superposed" in alt).count("<path") == 2


def test_float32_shows_as_a_comb(report, sample):
    def filled_bins(report):
        (chart,) = (chart for chart in charts_of(report) if chart.title.startswith("Spacing of the energies"))
        return sum(map(bool, chart.counts)) / len(chart.counts)

    assert filled_bins(report) <= 0.25
    assert filled_bins(checks.audit(sample.folder, only=["traj_energies.float64"])) > 0.95


def test_junit_parses_and_what_blocks_is_no_skip(report):
    suite = ElementTree.fromstring(render_junit(report)).find("testsuite")
    cases = {case.get("name"): case for case in suite.iter("testcase")}
    assert list(cases) == list(BUILT_IN)
    assert int(suite.get("failures")) == sum(check.status == "failed" for check in report.checks)
    assert "<script>" in cases["chirality.key"].find("failure").text
    assert cases["traj_frames.rmd17"].find("error") is not None
    assert cases["files.checksum"].find("skipped") is not None


def test_junit_has_only_the_attributes_of_jenkinss_schema(report):
    root = ElementTree.fromstring(render_junit(replace(report, timings={"wall": 1234.56789})))
    assert set(root.attrib) == {"tests", "failures", "errors", "time"}
    assert set(root[0].attrib) == {"name", "tests", "failures", "errors", "skipped", "time"}
    assert root[0].get("time") == "1234.568"  # The schema allows three decimals.


def test_html_has_failures_first_and_draws_no_wrong_scale(report):
    html = render_html(report)
    statuses = re.findall(r'<td><span class="badge (\w+)"', html)
    assert statuses == sorted(statuses, key=["failed", "not_run", "warned", "passed", "skipped"].index)
    assert {"failed", "warned"} < set(statuses)
    geometry = html.partition('id="rotation.geometry"')[2].partition("</section>")[0]
    drawn = [one.depiction for one in report["rotation.geometry"].findings if one.code == "scale"]
    assert "<h4>scale: 1 error</h4>" in geometry
    assert drawn == [None]


def test_markdown_has_release_notes_in_sentences_and_folds_what_passed(bench, draft, sample):
    removed = draft.rows["chirality"].pop(0)
    draft.recount("chirality")
    report = checks.gate(bench.write(draft).folder, baseline=sample.folder, card="none", jobs=1)
    shown, _, folded = render_markdown(report).partition("<details>")
    assert f"- **chirality**: 1 row was removed: `{removed['key']}`." in shown
    assert "  - The number of rows went from 32 to 31.\n" in shown
    assert re.search(r"  - The number of parents with 1 stereoisomer went from \d to \d.\n", shown)
    assert "- **rotation**: Its files are unchanged." in shown
    assert "| passed |" not in shown
    assert "| passed |" in folded.partition("</details>")[0]


def test_each_code_has_a_count_and_an_example_even_beyond_the_first_hundred(bench, draft):
    *others, last = draft.rows["rotation"]
    for row in others:
        row["mol_blocks"] = [block.replace("3D", "2D") for block in row["mol_blocks"]]
    last["mol_blocks"] = [last["mol_blocks"][0]] * 3 + [with_loose_hydrogen(last["mol_blocks"][0])]
    report = bench.audit(draft, only=["rotation.molblocks"])
    for text in (render(report) for render in (str, render_markdown, render_junit)):
        assert f"declared-2d: {sum(row['n_conformers'] for row in others)} warnings in 47 rows" in text
        assert "same-coordinates: 2 warnings in 1 row, such as rotation row 47 conformer 1 " in text
        assert "explicit-hydrogen: 1 warning, at rotation row 47 conformer 3 " in text
    assert (
        "<strong>rotation row 47</strong>" in render_html(report).partition("<h4>same-coordinates: 2 warn")[2]
    )


def test_markdown_keeps_data_inside_code_spans(report):
    page = Page(MarkdownIt("commonmark").enable("table").render(render_markdown(report)))
    tags = [tag for tag, _ in page.tags]
    assert not {"script", "img", "a", "h1"} & set(tags)
    assert tags.count("td") == 3 * len(BUILT_IN)
    assert "=cmd|<script>alert(1)</script>``[bold red]" in page.text


@pytest.mark.parametrize("terminal", [True, False])
def test_the_terminal_gets_no_markup_or_escape_from_the_data(report, terminal):
    text = summary(report, force_terminal=terminal, color_system=None, width=500)
    assert "[bold red]x[/]\\x1b[2J\\x00\\u202e\\n#" in text
    assert "\x1b" not in text
    assert text.splitlines()[-1].startswith("FAIL")


def test_the_summary_of_a_sound_release_and_of_a_wreck_both_fit_a_screen(bench, draft):
    assert len(summary(bench.audit(draft)).splitlines()) < 12
    for name in FAULTS:
        if name.startswith(("broken-block", "wrong-offset", "duplicate-key", "nan-")):
            plant(draft, name)
    assert len(summary(bench.audit(draft, card="published")).splitlines()) < 45


@pytest.mark.parametrize("keeps_all", [False, True])
def test_the_html_shows_the_worst_finding_first_and_as_it_is_placed(bench, draft, tmp_path, keeps_all):
    for number, row in enumerate(draft.rows["rotation"]):
        for at, block in enumerate(row["mol_blocks"] if number >= 12 else ()):
            xyz = coordinates(block)
            xyz[0, 2] += 44 if (number, at) == (46, 1) else 3
            row["mol_blocks"][at] = with_coordinates(block, xyz)
    draft.files["rotation"] = 2
    failures = tmp_path / "all.parquet" if keeps_all else None
    report = bench.audit(draft, "rotation", only=["rotation.geometry"], failures=failures)
    (torn,) = (cause for cause in report["rotation.geometry"].by_cause if cause.code == "bond-length")
    blocks = [len(row["mol_blocks"]) for row in draft.rows["rotation"]]
    files = draft.file_names("rotation")
    assert torn.worst[0].row == 46
    assert torn.worst[0].conformer == 1
    assert len({one.row for one in torn.worst}) == 4
    assert list(torn.by_file.items()) == [(files[1], sum(blocks[24:])), (files[0], sum(blocks[12:24]))]
    section = render_html(report).partition("<h4>bond-length")[2]
    assert re.search(r"rotation row (\d+)", section)[1] == "46"
    assert re.search(r"<figcaption>([^<]*)", section)[1] == "Its own coordinates, seen from above"
