"""`files.metadata` against the real `datasets`. `python -m benchmarks.served` is the long run."""

from collections import Counter

import checks
from schemas.sources.patterns import guess_patterns, resolve
from tests.loopback_push import PushDesk
from tests.oracles.serving import compare

PUSH = """
import sys
load = lambda config: datasets.Dataset.from_parquet(f"{sys.argv[1]}/{config}/*.parquet")
for config, shards in {"chirality": 1, "rotation": 2, "traj_frames": 1, "traj_energies": 1}.items():
    load(config).push_to_hub("owner/all", config, num_shards=shards, token="none")
load("rotation").push_to_hub("owner/all", "rotation", num_shards=12, set_default=True, token="none")
load("chirality").push_to_hub("owner/one", token="none")
"""


def test_whatever_passes_is_served_as_it_was_audited(hub):
    judged = compare(hub, range(50))
    assert [case for verdict, is_same, case in judged if verdict == "passed" and not is_same] == []
    counts = Counter((verdict, is_same) for verdict, is_same, _ in judged)
    assert min(counts["passed", True], counts["failed", False]) >= 10


def test_what_push_to_hub_writes_passes(hub, sample):
    hub.extensions.append(PushDesk(hub))
    for repo in ("owner/all", "owner/one"):
        hub.commit(repo, {".gitattributes": b""})
    hub.run_with_datasets(PUSH, sample.folder)
    for repo, configs in {"owner/all": 4, "owner/one": 1}.items():
        result = checks.audit(repo, card="none", only=["files.metadata"], jobs=1)["files.metadata"]
        assert [finding.message for finding in result.findings if finding.code != "licence"] == []
        assert result.examined == configs
        assert result.is_complete


def test_a_file_whose_name_makes_an_invalid_pattern_is_not_served_and_crashes_nothing():
    names = ["data/a**b-00000-of-00001.parquet", "data/train-00000-of-00001.parquet"]
    served = {split: resolve(pattern, names) for split, (pattern,) in guess_patterns(names).items()}
    assert served == {"a**b": [], "train": names[1:]}
