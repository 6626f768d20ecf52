import pyarrow as pa
import pytest

from schemas import CannotRun
from schemas.card import PUBLISHED, load_card, render_card
from schemas.shape import Shape
from schemas.sources.naming import Naming
from schemas.sources.readme import parse_readme, read_readme
from tests.helpers import load_waivers

WAIVERS = """format = 1

[[waiver]]
check = "chirality.cip"
code = "opposite-label"
key = "CHEMBL1::en0_A1:R"
reason = "Known"

[[waiver]]
check = "files.metadata"
code = "licence"
reason = "Private"
"""
README = """---
license: cc-by-sa-4.0
configs:
- config_name: rotation
  data_files:
  - split: train
    path: rotation/train-*
dataset_info:
  config_name: rotation
  features:
  - name: torsion_deg
    sequence: float32
  splits:
  - name: train
    num_examples: 3
---
"""
RESAVES = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "letter case": lambda text: (
        text.replace("[rotation", "[Rotation")
        .replace("rows =", "ROWS =")
        .replace('check = "chirality.cip', 'Check = "Chirality.CIP')
        .replace("license: cc", "License: CC")
    ),
}


@pytest.mark.parametrize("resave", RESAVES)
@pytest.mark.parametrize(
    ("load", "text"),
    [(load_card, PUBLISHED.read_text()), (load_waivers, WAIVERS), (read_readme, README)],
    ids=["card", "waivers", "readme"],
)
def test_files_survive_being_saved_again(tmp_path, load, text, resave):
    (tmp_path / "plain").write_bytes(text.encode())
    (tmp_path / "resaved").write_bytes(RESAVES[resave](text).encode())
    assert load(tmp_path / "resaved") == load(tmp_path / "plain")


def test_the_published_card_adds_up():
    figures = load_card("published").figures
    chirality, rotation = figures["chirality"], figures["rotation"]
    assert sum(chirality["stereoisomers_per_parent"].values()) == chirality["parents"] == 3903
    assert (
        sum(int(k) * n for k, n in chirality["stereoisomers_per_parent"].items())
        == chirality["rows"]
        == 14_903
    )
    assert sum(rotation["rows_per_shard"].values()) == rotation["rows"] == 1_559_779
    assert (
        sum(figures["traj_frames"]["frames_per_molecule"].values())
        == figures["traj_frames"]["rows"]
        == 999_988
    )


def test_a_card_round_trips(tmp_path):
    (tmp_path / "card.toml").write_text(render_card(load_card("published")))
    assert load_card(tmp_path / "card.toml") == load_card("published")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[chirality]\n", "line 1: the file must start with `format = 1`"),
        ("format = 2\n", "line 1: format 2 is unknown"),
        ("format = 1\n\n[chiralty]\n", "line 3: .*did you mean 'chirality'"),
        ("format = 1\n[chirality]\nrows = 1\n[rotation]\nrows = -1\n", "line 5: rows must be finite"),
        ("format = 1\n[rotation]\nconformer = 1\n", "line 3: .*did you mean 'conformers'"),
        ('format = 1\n[rotation]\nrows = "1,000"\n', "line 3: rows must be a whole number"),
        ("format = 1\n[rotation]\nrows = true\n", "line 3: rows must be a whole number"),
        ("format = 1\n[rotation]\nrows = 1,000\n", "not valid TOML.*line 3"),
        ('format = 1\nrmsd = "symetric"\n', "line 2: .*did you mean 'symmetric'"),
        ('format = 1\n[rotation.sha256]\n"a.parquet" = "abc"\n', "line 3: .*64 hexadecimal"),
        ("format = 1\n[rotation.rows_per_shard]\n16 = 1\n", r"line 3: .*\[limits\]"),
        ("format = 1\n[limits]\nshards = 0\n", "line 3: shards must be 1 to"),
        ("format = 1\n[limits]\nshard = 20\n", "line 3: .*did you mean 'shards'"),
        ("format = 1\n[limits]\nrmsd_spacing = 0\n", "line 3: rmsd_spacing must be"),
        ('format = 1\n[molecules]\nglycine = "C2H5NO2"\n', "line 3: '2' is no element"),
        ('format = 1\n[molecules]\n"../x" = "CH"\n', "line 3: a molecule's name"),
        ('format = 1\n[molecules]\nrmd17_ethanol = "CH"\n', "line 3: .*one of rMD17's"),
        ('format = 1\n[rotation.columns.shard]\ntype = "int64"\n', "line 2: .*a column of rotation already"),
        ("format = 1\n[rotation.columns.e]\nmin = 0\n", "line 2: .*needs a type"),
        ('format = 1\n[rotation.columns.e]\ntype = "list<flaot64>"\n', "line 3: .*did you mean 'float64'"),
        (
            'format = 1\n[rotation.columns.e]\ntype = "float64"\nper = "conformer"\n',
            "line 4: .*list<float64>",
        ),
        ('format = 1\n[rotation.columns.e]\ntype = "string"\nmax = 1\n', "line 4: string has no bounds"),
        ('format = 1\n[rotation.columns.e]\ntype = "int8"\nmin = 2\nmax = 1\n', "line 5: max is less"),
        ("format = 1\n[traj_frames.frames_per_molecule]\naspirin = 1\n", "line 3: .*'rmd17_aspirin'"),
    ],
)
def test_a_bad_card_names_its_line(tmp_path, text, message):
    (tmp_path / "card.toml").write_text(text)
    with pytest.raises(CannotRun, match=message):
        load_card(tmp_path / "card.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("files.metadata", "files.metdata", "line 10: .*did you mean 'files.metadata'"),
        ('"licence"', '"license"', "line 11: .*did you mean 'licence'"),
        ('reason = "Private"', "", "line 9: this waiver has no reason"),
        ("key =", "keys =", "line 6: .*did you mean 'key'"),
        ("[[waiver]]", "[[waivers]]", "line 3: .*did you mean 'waiver'"),
    ],
)
def test_a_bad_waiver_names_its_line(tmp_path, old, new, message):
    (tmp_path / "waivers.toml").write_text(WAIVERS.replace(old, new))
    with pytest.raises(CannotRun, match=message):
        load_waivers(tmp_path / "waivers.toml")


def test_a_readme_is_understood():
    readme = parse_readme(README)
    assert Naming(Shape(), readme).claim("rotation/train-00000-of-00001.parquet") == ("rotation", "train")
    assert Naming(Shape(), readme).claim("old/rotation/train-00000-of-00001.parquet") is None
    assert readme.infos["rotation"].features == {"torsion_deg": pa.list_(pa.float32())}
    assert readme.config_names == ("rotation",)
    assert parse_readme(f"{README}\n# Title\n").prose == "# Title"
    plain = parse_readme("# No YAML here")
    assert not plain.has_yaml
    assert plain.prose == "# No YAML here"
    assert plain.config_names == ()


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("  - split", "\t- split", 6), ("num_examples: 3", "num_examples: 3,000", 15), ("3\n---", "3", 1)],
)
def test_bad_yaml_names_its_line(old, new, line):
    assert parse_readme(README.replace(old, new)).problem.startswith(f"line {line}:")
