"""The audit as pytest tests: `pytest -n auto -p checks.plugin --source=SOURCE`.

There is no `pytest11` entry point, so other projects' test runs never import this.
"""

import os
from pathlib import Path

import pytest

from threedcs_common import launch

# A user's own `schemas` must not be taken for ours by the import below.
launch.prefer_own_packages()

from checks.options import FLAGS  # noqa: E402
from threedcs_common.command import collect_garbage_rarely  # noqa: E402

SHARED_OPTIONS = (
    "configs",
    "card",
    "rmd17",
    "mirrors",
    "skip",
    "checks",
    "waivers",
    "require_complete",
    "stream",
    "json_file",
)
"""The options that the plugin shares with `3dcs-check audit`. `--strict` is a flag of pytest's own."""


OPTIONS = {
    "--source": {
        "dest": "audit_source",
        "metavar": "SOURCE",
        "help": "Audit this release, and run no other tests.",
    },
    "--sample": {
        "dest": "audit_sample",
        "action": "store_true",
        "help": "Audit the synthetic sample, and run no other tests.",
    },
    **{FLAGS[name].name: {"dest": f"audit_{name}", **FLAGS[name].for_argparse()} for name in SHARED_OPTIONS},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("3dcs-check", "audit a 3DCS release")
    for flag, settings in OPTIONS.items():
        group.addoption(flag, **settings)
    parser.addini("audit_sample", "Audit the sample too, when all tests are run.", type="bool", default=False)
    parser.addini("audit_source", "Audit this release too, when all tests are run.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Keep conftest files, and any pytest settings inside the source, from affecting an audit."""
    known = early_config.known_args_namespace
    if known.audit_source is None and not known.audit_sample:
        return
    # A conftest may define one of our options, which would crash the run.
    known.noconftest = True
    args.append("--noconftest")
    if known.audit_source and early_config.rootpath.resolve().is_relative_to(
        Path(known.audit_source).resolve()
    ):
        # `--source X`, with a space, makes X pytest's rootdir. Its settings must not steer its own audit, and
        # no cache may be written into it.
        for name in ("cacheprovider", "stepwise"):
            early_config.pluginmanager.set_blocked(name)
        if early_config.getini("addopts"):
            del args[: len(early_config.getini("addopts"))]


def _is_wanted_beside_tests(config: pytest.Config) -> bool:
    """Say whether an ini option adds the audit to this run. Naming a test file or a test leaves it out."""
    names_nothing = config.args_source != pytest.Config.ArgsSource.ARGS
    if config.getini("audit_source"):
        return names_nothing or all(os.path.isdir(name) for name in config.args)
    return names_nothing and bool(config.getini("audit_sample"))


def _configured_source(config: pytest.Config) -> str | None:
    """Return the ini option `audit_source`. A path is relative to the ini file, as pytest's own paths are."""
    source: str = config.getini("audit_source")
    if source and config.getini("audit_sample"):
        raise pytest.UsageError("set audit_source or audit_sample, not both")
    path = (config.inipath.parent if config.inipath else config.rootpath) / source
    return str(path) if source and path.exists() else source or None


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    option = config.option
    alone = option.audit_source is not None or option.audit_sample
    if option.audit_source is not None and option.audit_sample:
        raise pytest.UsageError("pass --source or --sample, not both")
    worker_input = getattr(config, "workerinput", None)
    if worker_input is None:
        given = [flag for flag, settings in OPTIONS.items() if getattr(option, settings["dest"])]
        if not alone and not _is_wanted_beside_tests(config):
            # The flags for `audit_source` stand in `addopts`, and must not stop a run of one test file.
            if given and not config.getini("audit_source"):
                raise pytest.UsageError(f"{given[0]} needs --source=SOURCE or --sample")
            return
        if not alone:
            option.audit_source = _configured_source(config)
        if alone and config.args_source == pytest.Config.ArgsSource.ARGS:
            pytest.exit(
                f"3dcs-check: an audit runs alone; run {config.args[0]} in a pytest call of its own", 2
            )
        # Each worker would otherwise start a thread for every core.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    if alone:
        collect_garbage_rarely()
    from checks.plugin.controller import Controller
    from checks.plugin.items import PLAN, Runner

    if alone:
        config.args = []
    if worker_input is None:
        runner = Runner()
        config.pluginmanager.register(runner)
        config.pluginmanager.register(Controller(config, runner, alone))
        if getattr(option, "dist", "no") != "no":
            # A part's tests stay on one worker, so that it is read once. A dead worker is not restarted,
            # because its task would kill the next one too.
            option.dist, option.maxworkerrestart = "loadgroup", "0"
    elif PLAN in worker_input:
        option.loadgroup = True
        config.pluginmanager.register(Runner.from_bytes(worker_input[PLAN]))
