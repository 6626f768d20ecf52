"""Match the patterns of a README's `data_files` against a list of names, as `datasets` does."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

Splits = Mapping[str, Sequence[str]]
"""The patterns of each split, or the files that they stand for."""

MAX_STARS = 8
"""The most wildcards in one pattern. It is matched by backtracking, so each one multiplies its time."""
NEVER_DATA = ("README.md", "config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")
SHARDED = "data/{}-" + "[0-9]" * 5 + "-of-" + "[0-9]" * 5 + "*.*"
SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_GAP = "[-._ 0-9]"
_IN_FOLDER = ("**/{}/**", f"**/{{}}{_GAP}*/**", f"**/*{_GAP}{{}}/**", f"**/*{_GAP}{{}}{_GAP}*/**")
_IN_NAME = (f"**/{{}}{_GAP}*", f"**/*{_GAP}{{}}{_GAP}*")
GUESSES: tuple[Splits, ...] = (
    {"logs": ["**/*.eval"]},
    {"test": ["**/task.toml", "**/instruction.md"]},
    *(
        {split: [form.format(w) for w in words for form in forms] for split, words in SPLIT_WORDS.items()}
        for forms in (_IN_FOLDER, _IN_NAME)
    ),
    {"train": ["**"]},
)


def has_wildcard(pattern: str) -> bool:
    return re.search(r"[*?[]", pattern) is not None


def flaw_in(pattern: str) -> str | None:
    """Return the requirement that the pattern breaks, or None if it is valid."""
    if pattern.count("*") > MAX_STARS:
        return f"a pattern with at most {MAX_STARS} `*`"
    if any("**" in part and part != "**" for part in pattern.split("/")):
        return "a valid file pattern, in which `**` stands alone between slashes"
    return None


def matches(name: str, pattern: str) -> bool:
    """Say whether a name matches a pattern.

    `*` stays within one part of a path. `**` is any number of folders or, at the end, everything below.
    """
    expression = _expression_for(pattern)
    return expression is not None and expression.match(name) is not None


@cache
def _expression_for(pattern: str) -> re.Pattern[str] | None:
    """Translate a pattern as `datasets` does. Return None for an invalid one, which then matches nothing."""
    from fsspec.utils import glob_translate  # The import is slow, and most processes never match a pattern.

    return None if flaw_in(pattern) else re.compile(glob_translate(pattern))


def resolve(pattern: str, names: Iterable[str]) -> list[str]:
    """Return the names that the pattern selects, sorted as text, so that `part-10` comes before `part-2`."""
    return sorted(name for name in names if matches(name, pattern) and _is_offered(name, pattern))


def _is_offered(name: str, pattern: str) -> bool:
    *folders, last = name.split("/")
    if last in NEVER_DATA and last != pattern.rpartition("/")[2]:
        return False
    return not last.startswith(".") and not any(folder.startswith((".", "__")) for folder in folders)


def guess_patterns(names: Sequence[str]) -> Splits:
    """Return the patterns that `datasets` uses for a config without `data_files`.

    `names` are relative to the config's folder.
    """
    if sharded := resolve(SHARDED.format("*"), names):
        splits = (re.split(r"-[0-9]{5}-of-", name.removeprefix("data/"))[0] for name in sharded)
        return {split: [SHARDED.format(split)] for split in splits}
    for guess in GUESSES:
        if found := {split: own for split, own in guess.items() if any(resolve(one, names) for one in own)}:
            return found
    return {}
