"""The system of options and the loader of users' code, which both commands share."""

import argparse
import inspect
import sys
from pathlib import Path
from types import ModuleType

import pytest

from schemas import CannotRun
from threedcs_common import user_code
from threedcs_common.options import OptionGroup, flags_of, option, with_keywords


class Example(OptionGroup):
    configs: list[str] | None = option(None, "Only this.", "NAME", flag="--config")
    mirrors: dict[str, Path] | list[str | ModuleType] | None = option(None, "A copy.")
    jobs: int = option(1, "Workers.", ge=1)
    strict: bool = option(False, "Fail.")
    report: Path | None = option(None, "The report.", "FILE")


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("configs", "ab", ["ab"]),
        ("configs", {"ab": 0}.keys(), ["ab"]),
        ("mirrors", Path("a"), ["a"]),
        ("mirrors", sys, [sys]),
        ("mirrors", {"a": "b"}, {"a": Path("b")}),
        ("jobs", None, 1),
        ("jobs", "3", 3),
        ("report", "~/a", Path.home() / "a"),
    ],
)
def test_values_are_read_as_callers_give_them(name, given, expected):
    assert getattr(Example.among({name: given, "foreign": 1}), name) == expected


@pytest.mark.parametrize("kind", [CannotRun, ValueError])
def test_a_bad_value_names_its_flag(kind):
    with pytest.raises(kind, match=r"^--config 3: "):
        Example.among({"configs": ["a", 3]})


def test_argparse_takes_the_same_flags():
    parser = argparse.ArgumentParser()
    for name, flag in flags_of(Example).items():
        parser.add_argument(flag.name, dest=name, **flag.for_argparse())
    parsed = parser.parse_args(["--config=a", "--config=b", "--strict", "--jobs=2"])
    assert Example.among(vars(parsed)) == Example(configs=["a", "b"], strict=True, jobs=2)
    assert "Workers. Default: 1." in parser.format_help()


def test_a_function_gets_its_keywords_and_refuses_others():
    function = with_keywords(flags_of(Example, without=["report"]))(lambda source, **options: options)
    assert list(inspect.signature(function).parameters) == ["source", "configs", "mirrors", "jobs", "strict"]
    assert function(source=0, jobs=2) == {"jobs": 2}
    with pytest.raises(TypeError, match="did you mean 'jobs'"):
        function(0, job=2)


@pytest.mark.parametrize("keep", [False, True])
def test_a_file_imports_its_neighbours_and_leaves_no_trace(keep, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "its_neighbour.py").write_text(f"KEEP = {keep}")
    (tmp_path / "json.py").write_text("import json\nfrom its_neighbour import KEEP")
    module = user_code.load(user_code.source_name(tmp_path / "json.py"), "checks", keep_on_path=keep)
    assert keep == module.KEEP
    assert (str(tmp_path) in sys.path) == keep
    assert hasattr(module.json, "loads")
    assert not list(tmp_path.glob("__pycache__/json*"))
