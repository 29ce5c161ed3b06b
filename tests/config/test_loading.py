import math
import random
import sys
from pathlib import Path

import numpy as np
import pytest

from slowvid.config import config_for_net, config_for_set, dump_config, load_config
from slowvid.config.schema import get_key
from slowvid.utils.errors import UserError
from tests.support import ROOT, make_config

SHIPPED = sorted([*ROOT.glob("configs/**/*.yaml"), *ROOT.glob("projects/*/configs/**/*.yaml")])


@pytest.fixture
def write(tmp_path):
    def write(content, name="run.yaml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def error(function, *args):
    with pytest.raises(UserError) as caught:
        function(*args)
    return str(caught.value)


def test_later_sources_win(write):
    write("RNG_SEED: 5\nLOG_PERIOD: 5\nSOLVER: {BASE_LR: 0.5, MAX_EPOCH: 5}", "bases/root.yaml")
    write("_BASE_: root.yaml\nLOG_PERIOD: 6\nSOLVER: {MAX_EPOCH: 6}", "bases/first.yaml")
    write("LOG_PERIOD: 7", "second.yaml")
    path = write("SOLVER: {MAX_EPOCH: 8}\nTRAIN:\n_BASE_: [bases/first.yaml, second.yaml]")
    cfg = load_config(path, ["RNG_SEED", "9"])
    assert (cfg.SOLVER.BASE_LR, cfg.LOG_PERIOD, cfg.SOLVER.MAX_EPOCH) == (0.5, 7, 8)
    assert cfg.RNG_SEED == 9


@pytest.mark.parametrize(
    "content",
    [
        "SOLVER:\r\n  BASE_LR: 1e-2 # Café\r\n".encode("cp1252"),
        "---\nSOLVER:\n  BASE_LR: .01\n".encode("utf-8-sig"),
        "SOLVER:\n  BASE_LR: '0.01'".encode("utf-16"),
        "SOLVER:\n\xa0\xa0BASE_LR:\xa00.01\n",
        "SOLVER.BASE_LR: 0.01",
        "SOLVER: {MAX_EPOCH: 3}\nSOLVER: {BASE_LR: 0.01}",
        "SOLVER:\n  NETS: {a: &a {BASE_LR: 0.01}}\n  <<: *a",
    ],
)
def test_files_as_people_save_them(write, content):
    assert load_config(write(content)).SOLVER.BASE_LR == 0.01


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("SOLVER.BASE_LR", "1", 1.0),
        ("SOLVER.MAX_ITER", "1e3", 1000),
        ("RNG_SEED", "010", 10),
        ("RNG_SEED", "09", 9),
        ("TRAIN.ENABLE", "false", False),
        ("TRAIN.ENABLE", "no", False),
        ("TRAIN.ENABLE", "0", False),
        ("TOP_K", "(1, 3)", [1, 3]),
        ("DATA.MEAN", "[1, 1e-1, 1]", [1, 0.1, 1]),
        ("MODEL.CLASS_NAMES", "[no, yes]", ["no", "yes"]),
        ("OUTPUT_DIR", "1.10", "1.10"),
        ("OUTPUT_DIR", "2024-01-01", "2024-01-01"),
        ("OUTPUT_DIR", "None", "None"),
        ("DATA.PATH_PREFIX", "", ""),
        ("VAL.DATASET", "None", None),
        ("SOLVER.CLIP_GRAD_VAL", "null", None),
        ("SOLVER.CLIP_GRAD_VAL", "inf", math.inf),
    ],
)
def test_a_value_means_the_same_in_a_file_as_text_and_in_python(write, key, text, value):
    for cfg in (
        load_config(write(f"{key}: {text}")),
        make_config(key, text),
        make_config(key, value),
    ):
        assert get_key(cfg, key) == value
        assert type(get_key(cfg, key)) is type(value)


def test_python_values_become_plain_ones():
    solver = {"OPTIMIZING_METHOD": "adam", "BETAS": (np.float32(0.5), 0.75)}
    cfg = make_config("OUTPUT_DIR", Path("a/b"), "SOLVER", solver)
    assert (cfg.OUTPUT_DIR, cfg.SOLVER.BETAS) == ("a/b", [0.5, 0.75])
    assert "BETAS: [0.5, 0.75]" in dump_config(cfg)
    assert type(make_config("RNG_SEED", np.int64(3)).RNG_SEED) is int


def test_configs_share_no_state():
    make_config().TOP_K.append(9)
    assert make_config().TOP_K == [1, 5]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "SOLVER:\n  BASE_RL: 1",
            "line 2: unknown option SOLVER.BASE_RL. Did you mean SOLVER.BASE_LR?",
        ),
        ("TRAIN:\n  MAX_EPOCH: 1", "Did you mean SOLVER.MAX_EPOCH?"),
        ("num_gpus: 1", "Did you mean NUM_GPUS?"),
        ("NUM_GPUS:\n  RNG_SEED: 1", "line 2: NUM_GPUS takes a value"),
        ("SOLVER: 3", "line 1: SOLVER is a section"),
        ("NUM_GPUS: 1.5", "line 1: NUM_GPUS must be a whole number, not '1.5'"),
        ("NUM_GPUS: True", "must be a whole number"),
        ("NUM_GPUS: .inf", "must be a whole number"),
        ("NUM_GPUS:", "must be a whole number"),
        ("SOLVER.BASE_LR: 0,1", "must be a number, not '0,1'"),
        ("SOLVER.BASE_LR: .nan", "must be a number"),
        ("TRAIN.ENABLE: 2", "must be True or False"),
        ("TOP_K: [1 5]", "must be a list of numbers"),
        ("SOLVER:\n\tBASE_LR: 1", "line 2: not valid YAML"),
        ("TOP_K: [1, 5\n\nNUM_GPUS: 1", "starts at line 1"),
        ("NUM_GPUS:1\nRNG_SEED: 1", "a space follows each colon"),
        ('OUTPUT_DIR: "C:\\Users"', "single quotes"),
        ("OUTPUT_DIR: {{out}}", "line 1: an option name must be plain text"),
        ("NUM_GPUS: !!python/object/apply:os.getpid []", "line 1: not valid YAML"),
        ("SETS: {a: 3}", "SETS.a must hold options"),
        ("SETS: {a: {DATA: {PATH_PREFX: b}}}", "Did you mean DATA.PATH_PREFIX?"),
        ("_BASE_: run.yaml", "circle"),
        ("_BASE_: gone.yaml", "line 1: there is no _BASE_ file"),
        ("PROJECTS: [no_such_module]", "line 1: PROJECTS: cannot import no_such_module"),
        ("# nothing", "holds no settings"),
    ],
)
def test_mistakes_are_named_with_their_file(write, content, expected):
    message = error(load_config, write(content))
    assert expected in message
    assert "run.yaml" in message


def test_the_last_of_a_repeated_key_wins_with_a_warning(write, caplog):
    assert load_config(write("RNG_SEED: 1\nRNG_SEED: 2")).RNG_SEED == 2
    assert "line 2: RNG_SEED is set again. 2 replaces the 1" in caplog.text


def test_mistakes_in_overrides():
    assert "KEY VALUE pairs" in error(make_config, "RNG_SEED")
    assert "as RNG_SEED 3" in error(make_config, "RNG_SEED=3")
    assert "command line: unknown option RNG_SED" in error(make_config, "RNG_SED", 3)
    assert "no config file" in error(load_config, "gone.yaml")


def test_cross_key_mistakes_are_reported_together():
    message = error(
        make_config,
        *("NUM_PROCS", 3, "TRAIN.BATCH_SIZE", 16, "SHARD_ID", 1, "LOG_UNIT", "day"),
        *("MODEL.CLASS_NAMES", ["a", "a"], "MODEL.NUM_CLASSES", 3, "DATA.VAL_FRACTION", 1.5),
    )
    for part in ("NUM_PROCS (3)", "NUM_SHARDS is 1", "'epoch', 'step'", "repeats a", "has 2 names"):
        assert part in message
    assert "DATA.VAL_FRACTION is 1.5; it must be from 0 to 1." in message


def test_sets_override_a_copy(write):
    write("SETS:\n  a: {DATA: {PATH_PREFIX: x}, TOP_K: [2]}\n  b:\n    DATA:", "base.yaml")
    path = write("_BASE_: base.yaml\nSETS: {a: {}, c: {}}\nVAL: {SETS: [a, c]}")
    cfg = load_config(path, ["SETS.a.DATA.SPLIT_SEED", "4"])
    own = config_for_set(cfg, "a")
    assert (own.DATA.PATH_PREFIX, own.DATA.SPLIT_SEED, cfg.DATA.PATH_PREFIX) == ("x", 4, "")
    own.TOP_K.append(3)
    assert cfg.SETS.a.TOP_K == [2]
    assert config_for_set(cfg, "b") == config_for_set(cfg, "c") == config_for_set(cfg, "") == cfg
    assert "no set named 'd'" in error(config_for_set, cfg, "d")
    assert "not in SETS" in error(make_config, "TEST.SETS", ["d"])
    assert "whole job" in error(make_config, "SETS.a.SOLVER.BASE_LR", 1)
    assert "In SETS.a: DATA.VAL_FRACTION" in error(make_config, "SETS.a.DATA.VAL_FRACTION", 2)


def test_nets_override_the_solver():
    cfg = make_config("SOLVER.BASE_LR", 0.5, "SOLVER.NETS.critic.BASE_LR", "1e-3")
    assert config_for_net(cfg, "critic").SOLVER.BASE_LR == 0.001
    assert config_for_net(cfg, "model").SOLVER.BASE_LR == 0.5
    assert "SOLVER.BASE_LR?" in error(make_config, "SOLVER.NETS.critic.BASE_RL", 1)
    assert "For critic" in error(make_config, "SOLVER.NETS.critic.BASE_LR", -1)


def test_a_project_beside_the_config_adds_keys_and_checks(write, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    write(
        "CONFIG_DEFAULTS = {'MINE': {'WIDTH': 4, 'SIZE': (1, 2), 'ANY': None},"
        " 'SOLVER': {'BASE_LR': 0.3}}\n"
        "def check_config(cfg):\n"
        "    if cfg.MINE.WIDTH % 2:\n"
        "        yield 'MINE.WIDTH must be even.'\n",
        "project_with_keys.py",
    )
    path = write("MINE: {WIDTH: 6, SIZE: [3, 4], ANY: 2}\nPROJECTS: [project_with_keys.py]")
    cfg = load_config(path)
    assert (cfg.MINE, cfg.SOLVER.BASE_LR) == ({"WIDTH": 6, "SIZE": [3, 4], "ANY": 2}, 0.3)
    assert load_config(write(dump_config(cfg), "out/config.yaml")) == cfg
    assert error(load_config, path, ["MINE.WIDTH", 3]) == "MINE.WIDTH must be even."
    assert "MINE" not in make_config()


def test_a_dump_loads_back_equal(write):
    odd = ["1e5", "09", "1.10", "no", "None", "null", "~", "", " ", "\t", "=", "[1]", "a: b", "#"]
    rng = random.Random(0)
    letters = "a1e.-:,#'\" \n\\\xa0\x85\u2028é猫\udce9"
    odd += ["".join(rng.choices(letters, k=rng.randint(1, 6))) for _ in range(300)]
    texts = {f"s{i}": {"DATA": {"PATH_PREFIX": text}} for i, text in enumerate(odd[:30])}
    for names in (["猫"], sorted(set(odd))):
        cfg = make_config(
            *("MODEL.CLASS_NAMES", names, "SETS", {**texts, "007": {}}, "OUTPUT_DIR", "a\xa0b"),
            *("VAL.DATASET", None, "TEST.BATCH_SIZE", None, "SOLVER.CLIP_GRAD_VAL", math.inf),
            *("SOLVER.NETS.critic.WEIGHT_DECAY", 1e-8, "SOLVER.FREEZE", [("s1", -1)]),
        )
        assert load_config(write(dump_config(cfg))) == cfg


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_shipped_config_loads_from_any_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features = ["LOCALISATION.FEATURE_DIR", "features", "LOCALISATION.FEATURE_WIDTH", 8]
    asked_for = {  # By the file's first lines.
        "localisation/features": features,
        "localisation/thumos14": features[:2],
        "masked/base": ["MASK.MAE_RND_MASK", True, "AUG.MASK_RATIO", 0.9],
    }.get(f"{path.parent.name}/{path.stem}", [])
    assert load_config(path.relative_to(ROOT), asked_for) == load_config(path, asked_for)


def test_a_projects_option_cannot_take_the_name_of_a_section(tmp_path):
    (project := tmp_path / "own_wandb.py").write_text("CONFIG_DEFAULTS = {'WANDB': False}")
    with pytest.raises(UserError, match="WANDB, but that is already the name of a section"):
        make_config("PROJECTS", [str(project)])
