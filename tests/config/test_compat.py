"""PySlowFast's keys and files. Those that need its files skip without them."""

import json
import re

import pytest
import torch
import yaml

from slowvid.config import config_for_set, dump_config, load_config
from slowvid.config.compat_keys import IGNORED, NEEDLESS, REFUSED
from slowvid.config.schema import flatten, set_key
from slowvid.models import build_model
from slowvid.utils.errors import UserError
from tests.support import ROOT, make_config

WITH_OTHER_DEFAULTS = (
    "MODEL.NUM_CLASSES",
    "TEST.DATASET",
    "TENSORBOARD.ENABLE",
    "SOLVER.WARMUP_START_LR",
)
# A pattern of paths, and what the refusal names. The first that matches counts.
OUT_OF_SCOPE = {
    "ImageNet/MVITv2_B": "line 28: not valid YAML",  # PySlowFast cannot read it either.
    "ImageNet|in1k_": "TRAIN.DATASET imagenet",
    "REV_": "MVIT.REV.ENABLE",
}


@pytest.fixture(scope="module")
def keys(shared):
    return json.loads((shared / "pyslowfast/config_keys.json").read_text())


@pytest.fixture(scope="module")
def files(shared):
    facts = json.loads((shared / "pyslowfast/configs.json").read_text())
    return {shared / "pyslowfast" / name: {**facts[name], "name": name} for name in facts}


def refusal_of(facts):
    return next((why for part, why in OUT_OF_SCOPE.items() if re.search(part, facts["name"])), "")


def in_scope(files):
    return {path: facts for path, facts in files.items() if not refusal_of(facts)}


def test_each_key_is_honoured_ignored_or_refused(keys):
    declared = dict(flatten(make_config("NUM_GPUS", 1)))
    assert len(keys) == 339
    for key, default in keys.items():
        homes = [table for table in (declared, IGNORED, REFUSED) if key in table]
        assert len(homes) == 1, key
        if key not in WITH_OTHER_DEFAULTS:
            assert (declared[key] if key in declared else homes[0][key][0]) == default, key
    assert {*IGNORED, *REFUSED} - keys.keys() == {"PREFETCH.NUM_LOADERS"}


def test_a_dump_of_every_key_gives_one_notice(keys, tmp_path, caplog):
    tree = {}
    for key, value in keys.items():
        set_key(tree, key, value)
    (tmp_path / "dump.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(tree))))
    load_config(tmp_path / "dump.yaml")
    (notice,) = caplog.messages
    assert "options at PySlowFast's defaults are ignored" in notice


def test_an_ignored_key_is_an_error_unless_slowvid_meets_its_purpose_anyway(caplog):
    for key, (_, why) in IGNORED.items():
        if key in NEEDLESS:
            make_config(key, "other")
            assert caplog.messages[-1] == f"command line: {key} is ignored: {why}."
        else:
            with pytest.raises(UserError, match=re.escape(f"{key} has no effect: {why}.")):
                make_config(key, "other")


def test_every_refused_key_is_named_unless_it_is_off():
    make_config(*(word for key, (off, _) in REFUSED.items() for word in (key, str(off).lower())))
    for key in REFUSED:
        with pytest.raises(UserError, match=f"{key} 1 is not supported: "):
            make_config(key, 1)


def test_the_docs_list_every_key_without_effect():
    text = (ROOT / "docs/pyslowfast.md").read_text()
    names = set(re.findall(r"`([\w.]+?)(?:\.?\*)?`", text))
    prefixes = tuple(re.findall(r"`([\w.]+)\*`", text))
    for key in [*IGNORED, *REFUSED]:
        assert key in names or key.startswith(prefixes), key


@pytest.mark.parametrize(
    ("overrides", "counts"),
    [
        (["TEST.NUM_TEMPORAL_CLIPS", "[5, 7]"], [5, 7]),
        (["TEST.NUM_ENSEMBLE_VIEWS", -1], [1, 3, 5, 7, 10]),
    ],
)
def test_each_count_of_test_clips_is_a_set(overrides, counts, tmp_path):
    def views(cfg):
        return [config_for_set(cfg, name).TEST.NUM_ENSEMBLE_VIEWS for name in cfg.TEST.SETS]

    cfg, saved = make_config(*overrides), tmp_path / "saved.yaml"
    assert views(cfg) == counts
    saved.write_text(dump_config(cfg))
    assert load_config(saved) == cfg
    assert views(load_config(saved, ["TEST.NUM_TEMPORAL_CLIPS", [2]])) == [2]
    with pytest.raises(UserError, match=r"does not go with TEST\.SETS"):
        make_config(*overrides, "SETS.other", {}, "TEST.SETS", ["other"])


def test_a_list_without_entries_is_empty(tmp_path):
    (tmp_path / "a.yaml").write_text("TOP_K:\n  # - 1\n")
    assert load_config(tmp_path / "a.yaml").TOP_K == []


def test_files_out_of_scope_are_refused_by_name(files):
    others = files.keys() - in_scope(files).keys()
    assert len(others) == 13
    for path in others:
        with pytest.raises(UserError, match=refusal_of(files[path])):
            load_config(path)


def test_files_in_scope_load_unchanged(files):
    assert len(in_scope(files)) == 96
    for path in in_scope(files):
        if path.stem == "k400_VIT_B_16x4_FT":  # PySlowFast refuses it too.
            with pytest.raises(UserError, match=r"TRAIN\.BATCH_SIZE \(1\) is per machine"):
                load_config(path)
        else:
            assert files[path]["dataset"].removeprefix("ptv") == load_config(path).TRAIN.DATASET


@pytest.mark.slow
def test_files_in_scope_have_pyslowfasts_parameter_counts(files):
    counts, expected = {}, {}
    for path, facts in in_scope(files).items():
        cfg = load_config(path, [] if facts["loads"] else facts.get("overrides", []))
        with torch.device("meta"):
            counts[facts["name"]] = sum(p.numel() for p in build_model(cfg).parameters())
        expected[facts["name"]] = facts["param_count"]
    assert counts == expected
