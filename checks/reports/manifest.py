"""The record of a revision that passed the gate."""

import json
from dataclasses import asdict

from checks.engine.report import Report

FORMAT = 1


def render_manifest(report: Report) -> str:
    diff = report.diff
    manifest = {
        "format": FORMAT,
        "verdict": report.verdict,
        "source": report.source,
        "commit": report.commit,
        "card": report.card,
        "synthetic": report.synthetic,
        "strict": report.strict,
        "baseline": diff
        and {
            "source": diff.baseline,
            "commit": diff.commit,
            "allow_breaking": diff.allow_breaking,
            "allow": list(diff.allow),
            "accept_baseline": diff.accept_baseline,
        },
        "files": [
            {"config": config, "path": name, "sha256": report.digests.get(name)}
            for config, names in report.files.items()
            for name in names
        ],
        "configs": {
            config: {"content": report.content.get(config), "like": report.like.get(config)}
            for config in report.files
        },
        "unknown_files": [{"path": name, "sha256": digest} for name, digest in report.unknown_files.items()],
        "checks": {
            "run": [check.id for check in report.checks if check.status != "skipped"],
            "skipped": {check.id: check.reason for check in report.checks if check.status == "skipped"},
            "waived": [asdict(waiver) for waiver in report.waivers if waiver.matched],
        },
        "versions": dict(report.versions),
    }
    return json.dumps(manifest, indent=2) + "\n"
