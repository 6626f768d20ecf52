"""A waiver, or an error that is accepted from the baseline, covers one fault on one content and no more."""

import tomllib
from itertools import islice

import numpy as np
import pyarrow.parquet as pq
import pytest

import checks
from checks.reports import wording
from checks.sample.faults import mirrored
from tests.builders.trials import draft_of
from tests.faults import FAULTS, plant
from tests.helpers import BUILT_IN, CONFIGS


class Gate:
    """Gates drafts that have only some of the configs."""

    def __init__(self, bench):
        self.bench, self.failures = bench, bench.folder / "failures.parquet"

    def __call__(self, draft, **options):
        release = self.bench.write(draft)
        defaults = {"card": release.card, "configs": list(draft.rows), "skip": ["files.mirror"], "jobs": 1}
        rmd17 = release.rmd17 if draft.reference else None
        return checks.gate(release.folder, rmd17=rmd17, failures=self.failures, **defaults | options)

    def excusing(self, draft, how):
        """Return the options that excuse the draft's present faults."""
        if how == "baseline":
            return {
                "baseline": self.bench.write(draft).folder,
                "accept_baseline": True,
                "allow_breaking": True,
            }
        self(draft)
        (waivers := self.bench.folder / "waivers.toml").write_text(
            checks.waive(self.failures, reason="Known.")
        )
        return {"waivers": waivers}


@pytest.fixture
def gate(bench):
    return Gate(bench)


def faults_of(config):
    """Return the faults that give an error in the config's own checks."""
    return [
        name
        for name, fault in FAULTS.items()
        if fault.check.startswith(f"{config}.")
        and (BUILT_IN[fault.check].level_of(fault.code) if fault.code else BUILT_IN[fault.check].level)
        == "error"
    ]


def further_fault_trial(gate, how, seed):
    """Excuse a fault, plant another, and return the verdict. None means that the draw gave no such pair."""
    rng = np.random.default_rng(seed)
    draft = draft_of(config := CONFIGS[seed % len(CONFIGS)])
    first, second = rng.choice(faults_of(config), 2)
    second = first if rng.uniform() < 0.4 else second
    plant(draft, first, seed)
    options = gate.excusing(draft, how)
    if gate(draft, **options).verdict != "pass":
        return None  # A lost column, for one, cannot be accepted from a baseline.
    before = [draft.table(name) for name in draft.rows]
    try:
        plant(draft, second, seed + 1)
        is_changed = str([draft.table(name).to_pylist() for name in draft.rows]) != str(
            [t.to_pylist() for t in before]
        )
    except (TypeError, ValueError, IndexError, AttributeError, KeyError):
        return None  # The first fault destroyed what the second needs.
    if not is_changed or gate(draft).verdict == "pass":
        return None  # The second fault repeated or undid the first.
    return gate(draft, **options).verdict


@pytest.mark.parametrize("how", ["waivers", "baseline"])
def test_any_further_fault_still_fails_the_gate(gate, how):
    trials = ((seed, further_fault_trial(gate, how, seed)) for seed in range(30))
    verdicts = dict(islice(((seed, verdict) for seed, verdict in trials if verdict), 3))
    assert list(verdicts.values()) == ["fail"] * 3, verdicts


def give_one_key_to(draft, count):
    for row in draft.rows["rotation"][1:count]:
        row["key"] = draft.rows["rotation"][0]["key"]


def shift_offsets(draft, rows, by):
    for row in draft.rows["chirality"][-rows:]:
        row["offset"] += by


def add_noise(draft, rows, size):
    energies = draft.rows["traj_energies"][0]["energies"]
    for frame in range(rows):
        energies[frame] += size * (frame % 3 + 1)


GROWING_FAULTS = {
    "a repeated key": ("rotation", give_one_key_to, (2,), (16,)),
    "a larger offset": ("chirality", shift_offsets, (1, 1), (1, 1000)),
    "more offsets": ("chirality", shift_offsets, (1, 1), (31, 1000)),
    "more energies": ("traj_energies", add_noise, (1, 1e-10), (200, 1.0)),
}


@pytest.mark.parametrize("how", ["waivers", "baseline"])
@pytest.mark.parametrize("name", GROWING_FAULTS)
def test_an_excused_fault_may_not_grow(gate, how, name):
    config, edit, small, large = GROWING_FAULTS[name]
    edit(draft := draft_of(config), *small)
    options = gate.excusing(draft, how)
    assert gate(draft, **options).verdict == "pass"
    edit(draft, *large)
    report = gate(draft, **options)
    assert report.verdict == "fail"
    assert how == "waivers" or report.diff.new_findings.errors > 0


def test_waivers_survive_another_split_and_a_shift_of_offsets(gate):
    draft = draft_of("chirality")
    draft.files["chirality"] = 2
    draft.settle_card()
    blocks = draft.rows["chirality"][20]["mol_blocks"]
    blocks[0] = mirrored(blocks[0])
    options = gate.excusing(draft, "waivers")
    (entry,) = tomllib.loads(options["waivers"].read_text())["waiver"]
    assert "digest" in entry
    assert "file" not in entry

    draft.files["chirality"] = 3
    del draft.rows["chirality"][:2]
    draft.recount("chirality")
    draft.settle_card()
    report = gate(draft, **options)
    assert report.verdict == "pass"
    assert [use.matched for use in report.waivers] == [1]


def test_a_run_of_one_config_loses_no_waiver_of_another(bench, draft, command, tmp_path):
    for name in ("mirrored-conformer", "broken-block-rotation"):
        plant(draft, name)
    bench.audit(draft, "chirality", "rotation", failures="all.parquet")
    (tmp_path / "all.toml").write_text(checks.waive("all.parquet", reason="Known."))
    report = bench.audit(draft, "chirality", waivers="all.toml", failures="one.parquet")
    assert "Unused" not in str(report)

    def entries(text):
        return sorted(tomllib.loads(text)["waiver"], key=str)

    assert entries(checks.waive("one.parquet", reason="x")) == entries((tmp_path / "all.toml").read_text())
    pq.read_table("one.parquet").to_pandas().to_parquet("filtered.parquet")
    assert "keep\n# that file's entries" in checks.waive("filtered.parquet", reason="x")


def advice(report, config):
    return wording.embedding_advice(next(diff for diff in report.diff.configs if diff.config == config))


def test_corrected_keys_misalign_only_keyed_embeddings_and_keep_their_warnings(gate, bench, tmp_path):
    draft = draft_of("chirality")
    index = plant(draft, "torn-bond-chirality").row
    old = draft.copy()
    row = old.rows["chirality"][index]
    name, _, stereo = row["key"].rpartition("_")
    row["key"] = f"{name}_{stereo.translate(str.maketrans('RS', 'SR'))}"
    report = gate(
        draft, baseline=bench.write(old).folder, allow_breaking=True, remap=tmp_path / "remap.parquet"
    )
    assert report.verdict == "pass"
    assert report.diff.new_findings.count == 0
    assert advice(report, "chirality") == "flat ones line up, but realign the keyed ones"
    renamed = [
        one for one in pq.read_table(tmp_path / "remap.parquet").to_pylist() if one["key"] != one["old_key"]
    ]
    assert {(one["old_key"], one["key"]) for one in renamed} == {
        (row["key"], draft.rows["chirality"][index]["key"])
    }


def test_mending_the_order_in_the_readme_moves_rows(gate, bench, tmp_path):
    draft = draft_of("rotation")
    plant(old := draft.copy(), "readme-order")
    baseline = bench.write(old).folder
    report = gate(draft, baseline=baseline, remap=tmp_path / "remap.parquet")
    assert "row-moved" in {found.code for found in report["revision.compatible"].findings}

    readme, names = (baseline / "README.md").read_text(), draft.file_names("rotation")
    served = [pq.read_table(baseline / name) for name in sorted(names, key=readme.index)]
    old_blocks = [block for table in served for row in table["mol_blocks"].to_pylist() for block in row]
    old_index = pq.read_table(tmp_path / "remap.parquet")["old_index"].to_pylist()
    assert [old_blocks[at] for at in old_index] == [
        b for row in draft.rows["rotation"] for b in row["mol_blocks"]
    ]


def test_shards_that_exchange_labels_misalign_embeddings_by_shard(gate, bench):
    draft = draft_of("rotation")
    baseline = bench.write(draft).folder
    for row in draft.rows["rotation"]:
        row["shard"] = {0: 1, 1: 0}.get(row["shard"], row["shard"])
    report = gate(draft, baseline=baseline, allow_breaking=True)
    assert advice(report, "rotation") == "flat ones line up, but realign the by-shard ones"


def test_a_candidate_that_lost_its_readme_is_served_differently(gate, bench):
    draft = draft_of("rotation")
    baseline = bench.write(draft).folder
    draft.folder_edits.append(lambda folder: (folder / "README.md").unlink())
    report = gate(draft, baseline=baseline)
    assert report.verdict == "fail"
    assert report["files.metadata"].findings[0].code == "served-differently"


def test_a_waived_move_does_not_cover_a_longer_one(gate, bench, tmp_path):
    draft = draft_of("chirality")
    baseline, rows = bench.write(draft).folder, draft.rows["chirality"]
    rows.insert(2, rows.pop(0))
    draft.recount("chirality")
    gate(draft, baseline=baseline)
    (waivers := tmp_path / "moves.toml").write_text(checks.waive(gate.failures, reason="Known."))
    assert gate(draft, baseline=baseline, waivers=waivers).verdict == "pass"
    rows.append(rows.pop(2))
    draft.recount("chirality")
    assert gate(draft, baseline=baseline, waivers=waivers).verdict == "fail"


def test_a_baseline_whose_readme_filtered_its_rows_is_not_called_identical(gate, bench):
    draft = draft_of("rotation")
    readme = bench.write(draft).folder / "README.md"
    readme.write_text(
        readme.read_text().replace("  data_files:", "  filters: [[shard, '<', 3]]\n  data_files:")
    )
    report = gate(draft, baseline=readme.parent)
    assert report.verdict == "incomplete"
    assert report.diff.configs[0].state == "not_compared"
