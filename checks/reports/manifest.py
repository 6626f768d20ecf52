"""Write and read the manifest, which records a revision that passed the gate."""

import json
from dataclasses import asdict
from itertools import groupby

from checks.reports.report import Report
from schemas.card import Card, names_within_config
from schemas.shape import DeclaredConfig, Shape
from threedcs_common.errors import CannotRun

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


def card_of_manifest(text: str, path: str) -> Card:
    """Return the digests that a manifest pins, as the card file that would pin the same."""
    try:
        manifest = json.loads(text)
        if manifest["format"] != FORMAT:
            raise CannotRun(
                f"{path} has format {manifest['format']!r:.20}, and this version reads format {FORMAT}"
            )
        sha256 = {}
        for config, files in groupby(manifest["files"], lambda file: file["config"]):
            digests = {file["path"]: file["sha256"] for file in files}
            sha256[config] = dict(zip(names_within_config(digests), digests.values(), strict=True))
        configs = manifest.get("configs", {})
        declared = tuple(DeclaredConfig(name, one["like"]) for name, one in configs.items() if one["like"])
        return Card(
            shape=Shape(declared_configs=declared),
            sha256=sha256,
            content={name: one["content"] for name, one in configs.items() if one["content"]},
            unknown_files={file["path"]: file["sha256"] for file in manifest.get("unknown_files", ())},
        )
    except ValueError as error:
        raise CannotRun(f"cannot read the manifest {path}: {error}") from None
    except (KeyError, TypeError, AttributeError):
        raise CannotRun(f"{path} is JSON, but not a manifest; `gate` writes one with --manifest") from None
