"""No two configs write to one folder, unless a user says so."""

from pathlib import Path

import pytest

from slowvid.config import load_config
from slowvid.config.sources import file_settings
from tests.support import ROOT


def test_every_shipped_config_has_a_folder_of_its_own():
    configs = [*ROOT.glob("configs/**/*.yaml"), *ROOT.glob("projects/**/*.yaml")]
    folders = []
    for config in configs:
        values = {setting.key: setting.value for setting in file_settings(str(config))}
        folders.append(Path(values["OUTPUT_DIR"]))
    assert len(set(folders)) == len(configs) > 70
    assert {folder.parts[0] for folder in folders} == {"output"}


def test_a_shipped_config_has_the_same_folder_from_anywhere(tmp_path, monkeypatch):
    for place in (ROOT, tmp_path):
        monkeypatch.chdir(place)
        cfg = load_config("configs/Kinetics/SLOW_4x16_R50.yaml")
        assert cfg.OUTPUT_DIR == "output/Kinetics/SLOW_4x16_R50"


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("NUM_GPUS: 0", [], "output/trials/mine"),
        ("_BASE_: configs/demo/classify.yaml", [], "output/trials/mine"),
        ("_BASE_: base.yaml", [], "from_my_base"),
        ("_BASE_: [base.yaml, configs/demo/classify.yaml]", [], "from_my_base"),
        ("OUTPUT_DIR: .", [], "."),  # As in PySlowFast's configs.
        ("_BASE_: configs/demo/classify.yaml", ["OUTPUT_DIR", "typed"], "typed"),
    ],
)
def test_a_users_config_takes_only_a_folder_that_the_user_named(
    tmp_path, monkeypatch, text, overrides, expected
):
    monkeypatch.chdir(tmp_path)
    Path("trials").mkdir()
    Path("trials/base.yaml").write_text("OUTPUT_DIR: from_my_base")
    Path("trials/mine.yaml").write_text(text)
    assert expected == load_config("trials/mine.yaml", overrides).OUTPUT_DIR


def test_fine_tuning_configs_find_their_pretraining_run():
    for pretraining in ("configs/demo/mae", "configs/masked/maskfeat_mvitv2_s"):
        expected = load_config(f"{pretraining}.yaml").OUTPUT_DIR
        assert expected == load_config(f"{pretraining}_finetune.yaml").TRAIN.PRETRAINING_DIR
