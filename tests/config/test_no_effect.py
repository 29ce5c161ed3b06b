"""An option that the user set and that has no effect is an error."""

import re
import shutil

import pytest
from slowvid.projects.vsr.task import SuperResolution

from slowvid.config import default_config, dump_config, flatten, load_config, with_keys
from slowvid.config.no_effect import table
from slowvid.config.no_effect.rule import matches_any
from slowvid.datasets import Dataset
from slowvid.engine.job.unused_options import check_training_options
from slowvid.runs.files import CONFIG_FILE
from slowvid.utils.errors import UserError
from tests.support import ROOT

RESNET = "configs/Kinetics/SLOW_8x8_R50.yaml"
MVIT = "configs/Kinetics/MVITv2_S_16x4.yaml"
STEPWISE = "configs/Charades/SLOWFAST_16x8_R50.yaml"
STEPS = ["SOLVER.STEPS", [0, 10], "SOLVER.LRS", [1, 0.1]]


@pytest.mark.parametrize(
    ("config", "option", "value"),
    [
        (RESNET, "SOLVER.STEPS", [0, 10]),
        (RESNET, "SOLVER.LRS", [1, 0.1]),
        (RESNET, "SOLVER.BETAS", [0.9, 0.95]),
        (RESNET, "SOLVER.STEP_SIZE", 10),
        (RESNET, "SOLVER.NETS.critic.STEPS", [0, 10]),
        (RESNET, "MIXUP.ALPHA", 0.8),  # Its default, but the user expects mixup.
        (RESNET, "AUG.AA_TYPE", "rand-m7"),
        (RESNET, "MVIT.DEPTH", 4),
        (RESNET, "SLOWFAST.ALPHA", 4),
        (RESNET, "AVA.FRAME_DIR", "frames"),
        (RESNET, "SETS.night.MOVING_DIGITS.NUM_TEST", 5),
        ("configs/demo/classify.yaml", "TRAIN.AMP_DTYPE", "float16"),
        (RESNET, "MODEL.TUNING", "lora"),
        (MVIT, "SOLVER.MOMENTUM", 0.9),
        (MVIT, "RESNET.DEPTH", 101),
        (MVIT, "MODEL.FROZEN_BN", True),
        (STEPWISE, "SOLVER.COSINE_END_LR", 1e-5),
        (STEPWISE, "SOLVER.GAMMA", 0.5),
        (STEPWISE, "DATA.VAL_FRACTION", 0.2),
        ("configs/Kinetics/X3D_M.yaml", "RESNET.DEPTH", 101),
        ("configs/Kinetics/SLOWFAST_8x8_R50_multigrid.yaml", "SOLVER.LRS", [1, 0.5, 0.2, 0.1]),
        ("configs/demo/localisation.yaml", "SOLVER.MAX_EPOCH", 5),
        ("configs/demo/detection.yaml", "TEST.NUM_ENSEMBLE_VIEWS", 5),
        ("configs/demo/simclr.yaml", "CONTRASTIVE.QUEUE_LEN", 64),
    ],
)
def test_an_override_without_effect_is_an_error(config, option, value):
    message = f"command line: {re.escape(option)} has no effect"
    with pytest.raises(UserError, match=message):
        load_config(config, [option, value])


def test_the_error_names_each_option_with_its_line(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(f"_BASE_: {RESNET}\nSOLVER:\n  STEPS: [0, 10]\n  LRS: [1, 0.1]\n")
    with pytest.raises(UserError, match=r"line 3: SOLVER\.STEPS .*\n.*line 4: SOLVER\.LRS "):
        load_config(path)
    assert load_config(path, ["SOLVER.LR_POLICY", "steps_with_relative_lrs"]).SOLVER.LRS == [1, 0.1]


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        (STEPWISE, "SOLVER.LR_POLICY cosine"),
        (STEPWISE, "SOLVER.LR_POLICY cosine SOLVER.STEPS [] SOLVER.LRS []"),
        (MVIT, "AUG.ENABLE False MIXUP.ENABLE False SOLVER.WARMUP_EPOCHS 0"),
        (MVIT, "MODEL.MODEL_NAME X3D"),
        (RESNET, "MODEL.MODEL_NAME Pretrained MODEL.BACKBONE some/model"),
        (RESNET, "SOLVER.MAX_ITER 100 SOLVER.WARMUP_EPOCHS 0"),
        (RESNET, "SOLVER.STEPS [0,10] TRAIN.ENABLE False"),
        (RESNET, "MIXUP.ENABLE True MIXUP.ALPHA 0.2 MIXUP.ENABLE False"),
        (RESNET, "SOLVER.BETAS [0.5,0.9] SOLVER.NETS.critic.OPTIMIZING_METHOD adam"),
        (RESNET, "MODEL.MODEL_NAME MyOwnModel MVIT.DEPTH 4"),
        ("configs/finetune/frozen.yaml", "MODEL.TUNING lora"),
        ("configs/demo/moco.yaml", "CONTRASTIVE.TYPE simclr"),
    ],
)
def test_reasonable_overrides_load_and_so_does_the_config_that_they_save(
    config, overrides, tmp_path
):
    # Copies, since values in the shipped files themselves are never refused.
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    cfg = load_config(tmp_path / config, overrides.split())
    (tmp_path / "saved.yaml").write_text(dump_config(cfg))
    assert load_config(tmp_path / "saved.yaml") == cfg
    with pytest.raises(UserError, match=r"LOCALISATION\.WIDTH has no effect"):
        load_config(tmp_path / "saved.yaml", ["LOCALISATION.WIDTH", 64])


def test_the_command_that_began_a_stored_run_still_loads(tmp_path):
    began = with_keys(default_config(), dict(zip(STEPS[::2], STEPS[1::2], strict=True)))
    (tmp_path / CONFIG_FILE).write_text(dump_config(began))
    command = [*STEPS, "SOLVER.STEP_SIZE", 10, "OUTPUT_DIR", str(tmp_path)]
    assert default_config(command).SOLVER == began.SOLVER
    with pytest.raises(UserError, match=r"SOLVER\.STEPS has no effect"):
        default_config([*command, "SOLVER.STEPS", [0, 20]])


def test_a_copy_of_pyslowfasts_file_is_excused_only_for_its_own_options(shared, tmp_path, caplog):
    text = (shared / "pyslowfast/configs/Kinetics/C2D_8x8_R50_IN1K.yaml").read_text()
    (path := tmp_path / "copy.yaml").write_text(text)
    load_config(path)
    assert "TRAIN.CHECKPOINT_INFLATE has no effect" in caplog.text
    path.write_text(f"{text}\nMIXUP.ALPHA: 0.2\n")
    with pytest.raises(UserError, match=r"MIXUP\.ALPHA has no effect"):
        load_config(path)


def test_a_project_that_declares_an_option_may_read_it(tmp_path):
    (tmp_path / "reads_gamma.py").write_text("CONFIG_DEFAULTS = {'SOLVER': {'GAMMA': 0.1}}")
    cfg = default_config(["PROJECTS", [str(tmp_path / "reads_gamma.py")], "SOLVER.GAMMA", 0.5])
    assert cfg.SOLVER.GAMMA == 0.5


def test_a_task_refuses_the_options_that_it_never_reads():
    recipe, dataset = "projects/vsr/configs/demo.yaml", Dataset.__new__(Dataset)
    check_training_options(load_config(recipe), SuperResolution, dataset)
    with pytest.raises(UserError, match=r"DATA\.NUM_FRAMES has no effect.* under VSR"):
        check_training_options(
            load_config(recipe, ["DATA.NUM_FRAMES", 5]), SuperResolution, dataset
        )


def test_the_table_names_only_options_that_exist():
    options = [option for option, _ in flatten(default_config())]
    names = [*table.RECIPE_SWITCHES, *table.CLIP_AND_MODEL_OPTIONS]
    names += table.SET_IN_VAIN_BY_PYSLOWFAST
    for rule in (*table.RULES, *table.TRAINING_RULES):
        names += [*rule.options, *rule.switches]
    assert [name for name in names if not any(matches_any(key, [name]) for key in options)] == []
