"""Generated repositories, judged by `files.*` here and loaded by the real `datasets`.

Each starts as `push_to_hub` writes it and takes a few random edits of its README and its files.
"""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq

import checks
from schemas.sources import locate
from schemas.validation.types import type_name
from tests.helpers import CONFIGS
from tests.oracles.repositories import generate
from threedcs_common.errors import CannotRun

LOAD = """
import json, sys
datasets.disable_progress_bars()
outcomes = []
for source, name in json.load(open(sys.argv[1])):
    try:
        served = datasets.load_dataset(source, name)
        rows, schema = served["train"].to_list(), served["train"].data.schema.serialize()
        outcomes.append({"splits": list(served), "rows": rows, "schema": schema.to_pybytes().hex()})
    except Exception as error:
        outcomes.append({"error": repr(error)[:300]})
print(json.dumps(outcomes))
"""


def _types(schema):
    return {field.name: type_name(field.type) for field in schema}


def _audited(source, config):
    tables = [pq.read_table(file.path) for file in source.configs[config].files if not file.damage]
    return [row for table in tables for row in table.to_pylist()], [_types(table.schema) for table in tables]


def _is_as_audited(outcome, rows, types):
    if "error" in outcome:
        return False
    served = _types(pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(outcome["schema"]))))
    return outcome["splits"] == ["train"] and outcome["rows"] == rows and all(one == served for one in types)


def _publish(hub, seed, files):
    """Odd seeds lie in a folder, and even ones on the Hub."""
    if seed % 2 == 0:
        hub.commit(f"owner/case{seed}", files)
        return f"owner/case{seed}"
    for name, content in files.items():
        path = hub.home / f"case{seed}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return str(hub.home / f"case{seed}")


def compare(hub, seeds):
    """Each case as (our verdict, whether `datasets` served what was audited, its description)."""
    cases, requests = [], []
    for seed in seeds:
        repository = generate(random.Random(seed))
        spec = _publish(hub, seed, repository.files())
        try:
            source = locate(spec).open(CONFIGS)
            result = checks.audit(spec, card="none", only=["files.metadata"], jobs=1)["files.metadata"]
        except CannotRun as error:
            cases.append(("cannot run", [], f"seed {seed}, {repository.edits}: {error}"))
            continue
        passed = result.is_complete and result.examined
        verdict = "failed" if result.errors else "passed" if passed else "unexamined"
        declared = source.readme.config_names if source.readme else ()
        for config in source.configs:
            requests.append((spec, config if config in declared or len(source.configs) > 1 else None))
        said = [finding.message for finding in result.findings if finding.code != "licence"][:2]
        cases.append(
            (
                verdict,
                [_audited(source, c) for c in source.configs],
                f"seed {seed}, {repository.edits}: {said}",
            )
        )

    (hub.home / "requests.json").write_text(json.dumps(requests))
    outcomes = iter(json.loads(hub.run_with_datasets(LOAD, hub.home / "requests.json", timeout=3000)))
    judged = []
    for verdict, audited, description in cases:
        own = [next(outcomes) for _ in audited]
        is_same = bool(own) and all(_is_as_audited(o, *a) for o, a in zip(own, audited, strict=True))
        judged.append((verdict, is_same, f"{description} {[o['error'] for o in own if 'error' in o][:1]}"))
    return judged
