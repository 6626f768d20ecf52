"""Small dataset repositories, with the edits that people make to their READMEs and files."""

import copy
from dataclasses import dataclass, field

import pyarrow as pa
import yaml

from tests.hub.repos import parquet

FEATURES = {
    "traj_energies": {
        "mol_type": {"dtype": "string"},
        "n_frames": {"dtype": "int64"},
        "energies": {"list": "float64"},
    },
    "traj_frames": {
        "mol_type": {"dtype": "string"},
        "frame_idx": {"dtype": "int32"},
        "mol_block": {"dtype": "string"},
    },
}
NAMINGS = (
    "train-{0:05}-of-{1:05}.parquet",
    "train-{0:05}-of-{1:05}.parquet",
    "train-{0:05}-of-{1:05}-0a1b2c.parquet",
    "train-{2}.parquet",
)
PATTERNS = """{}/* {}/** {}/*.parquet {}/**/*.parquet **/{}/train-* {}/train-?????-of-* {}/[t]rain* {}/[!x]*
{}/train-0000[01]* ./{}/train-* {}//train-* /{}/train-* {} {}/ {}/TRAIN-* traj_*/train-* ** * train-*
{}/train** {0}/../{0}/train-* .extra/* nothing/*""".split()  # noqa: SIM905
SETTINGS = {
    "default": [True, False],
    "description": ["Text."],
    "version": ["1.2.0", "two", None],
    "columns": [["mol_type"]],
    "filters": [[["mol_type", "==", "m0"]]],
    "batch_size": [1],
    "on_bad_files": ["skip"],
    "sep": [","],
    "name": ["x"],
    "features": [None],
    "data_dir": [None, ""],
    "data_files": [None, [], {"train": "*/train-*"}],
}
STRAYS = """{}/notes.txt {}/LICENSE {}/README.md {}/train-log.json {}/.train-0.parquet {}/test.parquet
{}/train-copy.parquet {}/train-0.parquet.bak {}/old/train-0.parquet {}/__old/train-0.parquet scores.csv
.extra/train-0.parquet data/test-00000-of-00001.parquet test/a.csv run.eval""".split()  # noqa: SIM905
RETYPES = [("float64", "float32"), ("float64", "double"), ("int64", "int32"), ("string", "large_string")]
RETYPES += [("list:", "sequence:"), ("list:", "large_list:"), ("string", "String"), ("dtype:", "Dtype:")]
RESPELLINGS = [(word, word.capitalize()) for word in ("configs:", "config_name:", "data_files:", "path:")]
RESPELLINGS += [(word, word.upper()) for word in ("dataset_info:", "features:", "splits:", "num_examples:")]
RESPELLINGS += [("---\n", start) for start in ("# Title\n---\n", "\n---\n", "--- \n", "\ufeff---\n")]
RESPELLINGS += [("\n", "\r\n"), ("split: train", "split: Train"), ("license", "2026: x\nlicense")]


def table(config, number):
    """Each file has rows of its own, so that any other order shows."""
    names = [f"m{2 * number}", f"m{2 * number + 1}"]
    if config == "traj_frames":
        return pa.table({"mol_type": names, "frame_idx": pa.array([0, 1], pa.int32()), "mol_block": names})
    return pa.table({"mol_type": names, "n_frames": [1, 1], "energies": [[-406_000.123], [number + 0.1]]})


def features(config):
    return [{"name": name, **kind} for name, kind in FEATURES[config].items()]


@dataclass
class Repository:
    rng: object
    tables: dict = field(default_factory=dict)
    others: dict = field(default_factory=dict)
    top: dict = field(default_factory=lambda: {"license": "cc-by-sa-4.0", "configs": [], "dataset_info": []})
    respellings: list = field(default_factory=list)
    edits: list = field(default_factory=list)

    def push(self, config, name, folder):
        count, naming = self.rng.randint(1, 3), self.rng.choice(NAMINGS)
        for number in range(count):
            self.tables[f"{folder}/{naming.format(number, count, number + 8)}"] = table(config, number)
        entry = {"config_name": name, "data_files": [{"split": "train", "path": f"{folder}/train-*"}]}
        splits = [{"name": "train", "num_bytes": 100, "num_examples": 2 * count}]
        info = {"config_name": name, "features": features(config), "splits": splits}
        self.top["configs"].append(entry)
        self.top["dataset_info"].append(info)
        return config, folder, entry, info

    def files(self):
        text = f"---\n{yaml.safe_dump(self.top, sort_keys=False)}---\n# Card\n"
        for old, new in self.respellings:
            text = text.replace(old, new, -1 if old == "\n" else 1)
        tables = {name: parquet(content) for name, content in self.tables.items()}
        return {"README.md": text.encode(), **tables, **self.others}

    def edit(self, config, folder, entry, info):
        choose, kind = self.rng.choice, self.rng.randrange(19)
        names = sorted(name for name in self.tables if name.startswith(f"{folder}/"))
        if kind < 3:
            entry["data_files"] = what = self._in_some_form(choose(PATTERNS).format(folder))
        elif kind < 5:
            extra = choose([[], [], [], names[:1], ["gone.parquet"], [choose(PATTERNS).format(folder)]])
            listed = choose([names, names, self.rng.sample(names, len(names)), names[1:]])
            entry["data_files"] = what = self._in_some_form(listed + extra)
        elif kind == 5:
            entry.pop("data_files", None)
            what = {"data_dir": choose(["{}", "{}", "{}/", "./{}", "none"]).format(folder)}
            what |= choose([{}, {}, {"data_files": "train-*"}, {"data_files": "**/train-*"}])
            entry |= what
        elif kind == 6:
            name = choose(list(SETTINGS))
            entry |= (what := {name: choose(SETTINGS[name])})
        elif kind == 7:
            text = yaml.safe_dump(features(config), sort_keys=False).replace(*choose(RETYPES))
            choose([entry, entry, info])["features"] = what = yaml.safe_load(text)
        elif kind == 8:
            what = choose([features(config), features(config)[::-1], features(config)[1:]])
            choose([entry, info])["features"] = what
        elif kind == 9:
            self.top.pop(what := choose(["dataset_info", "dataset_info", "configs"]), None)
        elif kind == 10:
            train = {"name": "train", "num_examples": 2 * len(names)}
            forms = [[], [train], [train, train], [{"name": "train"}], [train | {"rows": 1}], None]
            info[choose(["splits", "splits", "features"])] = what = copy.deepcopy(choose(forms))
        elif kind in (11, 12):
            what = choose(STRAYS).format(folder)
            self.others[what] = parquet(table(config, 9)) if ".parquet" in what else b"a\n1\n"
        elif kind == 13:
            self.respellings.append(what := choose(RESPELLINGS))
        elif kind == 14:
            self.others |= {"extra/a.csv": b"a\n1\n", "extra/b.parquet": parquet(table(config, 7))}
            what = {"config_name": choose(["extra", "default", "a/b", entry["config_name"]])}
            what |= choose([{}, {"data_dir": "none"}, *({"data_files": f"extra/{x}*"} for x in "abc")])
            self.top.setdefault("configs", []).insert(choose([0, 9]), what)
        elif kind == 15:
            name, what = choose(names), choose(["empty", "dictionary", "narrow", "reordered"])
            self.tables[name] = _rewritten(self.tables[name], what)
            self.top.pop("dataset_info", None)
        elif kind == 16:
            what = choose([".huggingface.yaml", "dataset_infos.json"])
            self.others[what] = choose([b"{}", b'{"configs": [{"config_name": "other"}]}'])
        elif kind == 17:
            pair = {"split": "train", "path": f"{folder}/train-*"}
            forms = [[{"path": pair["path"]}], [pair, pair], [pair, pair | {"split": "test"}], [pair, "x"]]
            entry["data_files"] = what = copy.deepcopy(choose(forms))
        else:
            what = {"config_name": choose(["default", "other", config])}
            choose([entry, info]).update(what)
        self.edits.append(f"{config}: {what}")

    def _in_some_form(self, patterns):
        return self.rng.choice([patterns, [{"split": "train", "path": patterns}]])


def _rewritten(content, how):
    if how == "dictionary":
        return content.set_column(0, "mol_type", content["mol_type"].dictionary_encode())
    if how == "narrow":
        return content.set_column(1, content.column_names[1], content[1].cast(pa.int16()))
    return content[:0] if how == "empty" else content.select([2, 1, 0])


def generate(rng):
    repository = Repository(rng)
    if rng.random() < 0.3:
        pushed = [repository.push(rng.choice(list(FEATURES)), "default", "data")]
    else:
        pushed = [repository.push(config, config, config) for config in rng.sample(list(FEATURES), 2)]
    for _ in range(rng.choice([1, 1, 2, 2, 3])):
        repository.edit(*rng.choice(pushed))
    return repository
