"""A quick slice of the fault campaign."""

from itertools import cycle

import pytest

import checks
from checks.sample.draft import SEED
from tests.builders.rewrites import REWRITES
from tests.builders.trials import try_fault, try_rewrite
from tests.faults import FAULTS
from tests.helpers import BUILT_IN, CONFIGS


def test_the_sample_passes_with_nothing_unexamined(sample):
    report = checks.audit(sample.folder, card=sample.card, rmd17=sample.rmd17, require_complete=True)
    assert report.verdict == "pass"
    assert report.exit_code == 0
    assert report.synthetic
    others = {result.id: result.status for result in report.checks if result.status != "passed"}
    without_input = [
        "files.checksum",
        "files.content",
        "files.mirror",
        "revision.compatible",
        "revision.regressions",
    ]
    assert others == dict.fromkeys(without_input, "skipped")


def test_every_check_of_one_release_has_a_fault():
    assert set(BUILT_IN) - {fault.check for fault in FAULTS.values()} == {
        "files.mirror",
        "revision.compatible",
        "revision.regressions",
    }


ONE_OF_EACH = {(fault.check, fault.code): name for name, fault in FAULTS.items()}.values()
"""One fault for each check and code. The campaign in `benchmarks` plants them all."""


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_fault_is_caught_at_its_row_without_a_cascade(name):
    assert try_fault((name, SEED, None)) is None


@pytest.mark.parametrize(("name", "config"), list(zip(REWRITES, cycle(CONFIGS))))
def test_a_harmless_rewrite_raises_no_alarm(name, config):
    assert try_rewrite((name, config, 0)) is None
