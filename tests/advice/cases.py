"""For each message that advises config options: how to provoke it, and which options to type.

A job's case starts in a folder with c.yaml, videos/blue and videos/red, and the finished run first.
"""

import shutil
import signal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from slowvid.engine import Hook
from tests.datasets.frame_data import write_frames
from tests.support import ROOT


class Case(NamedTuple):
    #: The source file of the message.
    file: str
    #: The options to type, separated by spaces. Their values are taken from the printed message.
    options: str
    #: The command that prints the message, without `slowvid`. For a config: its file and overrides.
    command: str
    #: Commands to run and functions to call first.
    before: tuple = ()
    #: The command to which the advice is added, if that is another one.
    then: str = ""


def write(path, text):
    def write_file():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(text)

    return write_file


def remove(path):
    return lambda: Path(path).unlink()


def copy(source, target):
    return lambda: (shutil.copytree if Path(source).is_dir() else shutil.copy)(source, target)


def listed(split, row="{path},{name}", header="path,label", numbers=None, last=""):
    """Write lists/SPLIT.csv, with a `row` for some videos of each class, and then a `last` row."""
    numbers = numbers or {"train": range(4), "val": (4, 5), "test": (6, 7)}[split]
    rows = [
        row.format(path=f"../videos/{name}/{number}.mp4", name=name, label=label, number=number)
        for label, name in enumerate(("blue", "red"))
        for number in numbers
    ]
    return write(f"lists/{split}.csv", "\n".join(filter(None, [header, *rows, last])))


def all_listed(*args, **options):
    return tuple(listed(split, *args, **options) for split in ("train", "val", "test"))


def into_sub_folders(name_of):
    def move_videos():
        for path in list(Path("videos").glob("*/*.mp4")):
            folder = path.parent / name_of(int(path.stem))
            folder.mkdir(exist_ok=True)
            path.rename(folder / path.name)

    return move_videos


def save_weights(change):
    def save():
        [path] = Path("first/checkpoints").glob("*epoch*")
        torch.save({"model_state": change(torch.load(path)["model_state"])}, "weights.pyth")

    return save


def write_arrays(suffix, shape, without=""):
    def write_files():
        for path in Path("videos").glob("*/*.mp4"):
            if str(path) != without:
                np.save(path.with_suffix(suffix), np.full(shape, 0.5, np.float32))

    return write_files


def write_frame_lists(labels):
    def write_files():
        Path("frames").mkdir()
        for split in ("train", "val"):
            videos = {f"{split}{number}": 2 for number in range(5)}
            write_frames(Path("frames"), f"{split}.csv", videos, lambda *_: labels)

    return write_files


def write_events(videos_with_events):
    def write_files():
        Path("features").mkdir()
        rows = ["video,start,end,label"]
        for number in range(10):
            np.save(f"features/{number}.npy", np.full((8, 4), number, np.float32))
            rows.append(f"{number},1,3,jump" if number < videos_with_events else f"{number},,,")
        Path("events.csv").write_text("\n".join(rows))

    return write_files


class StopsTheJob(Hook):
    def before_train(self, run):
        if run.step == 0:
            signal.raise_signal(signal.SIGTERM)


DEMO = "configs/demo/classify.yaml"
DETECTION, MOCO = "configs/demo/detection.yaml", "configs/demo/moco.yaml"
CONTRASTIVE, SOLVER = "config/defaults/pretraining/contrastive.py", "config/defaults/solver.py"
MULTIGRID = "configs/Kinetics/SLOWFAST_8x8_R50_multigrid.yaml"

#: Following these succeeds if the config loads.
CONFIG_CASES = [
    Case("config/defaults/clips.py", "TEST.NUM_SPATIAL_CROPS",
         f"{DEMO} DATA.KEEP_ASPECT False TEST.NUM_SPATIAL_CROPS 3"),
    Case("config/defaults/detection.py", "DETECTION.ENABLE",
         f"{DETECTION} TASK_NAME detection DETECTION.ENABLE False"),
    Case("config/defaults/detection.py", "MODEL.HEAD_ACT", f"{DETECTION} MODEL.HEAD_ACT softmax"),
    Case("config/defaults/heads.py", "MODEL.HEAD_ACT",
         "configs/demo/verb_noun.yaml MODEL.HEAD_ACT softmax"),
    Case("config/defaults/distillation.py", "DISTILL.TEACHER",
         f"{DEMO} DISTILL.TEACHER run DISTILL.LOGIT_WEIGHT 0 DISTILL.FEATURE_WEIGHT 0"),
    Case("config/defaults/localisation.py", "DATA.RANDOM_FLIP",
         "configs/demo/localisation.yaml DATA.RANDOM_FLIP True"),
    Case("config/defaults/models.py", "BN.NUM_SYNC_DEVICES",
         f"{DEMO} NUM_PROCS 2 BN.NORM_TYPE sync_batchnorm BN.NUM_SYNC_DEVICES 4"),
    Case("config/defaults/models.py", "DETECTION.ENABLE",
         "configs/Kinetics/X3D_XS.yaml DETECTION.ENABLE True"),
    Case(CONTRASTIVE, "CONTRASTIVE.PREDICTOR_DEPTHS",
         "configs/demo/byol.yaml CONTRASTIVE.PREDICTOR_DEPTHS []"),
    Case(CONTRASTIVE, "CONTRASTIVE.PREDICTOR_DEPTHS", f"{MOCO} CONTRASTIVE.PREDICTOR_DEPTHS [2]"),
    Case(CONTRASTIVE, "DATA.TRAIN_CROP_NUM_TEMPORAL",
         f"{MOCO} DATA.TRAIN_CROP_NUM_TEMPORAL 1 DATA.TRAIN_CROP_NUM_SPATIAL 1"),
    Case(CONTRASTIVE, "CONTRASTIVE.KNN_ON",
         f"{MOCO} SETS.a.DATA.SAMPLING_RATE 1 SETS.b.DATA.SAMPLING_RATE 2 "
         " TRAIN.WORKFLOW '[[a, 1], [b, 1]]'"),
    Case("config/defaults/pretraining/masked.py", "DATA.TEST_CROP_SIZE",
         "configs/demo/mae.yaml DATA.TEST_CROP_SIZE 64"),
    Case("config/defaults/run.py", "NUM_GPUS", f"{DEMO} NUM_GPUS 1 NUM_PROCS 2"),
    Case(SOLVER, "SOLVER.WARMUP_EPOCHS", f"{DEMO} SOLVER.MAX_ITER 10"),
    Case(SOLVER, "SOLVER.WARMUP_EPOCHS", f"{DEMO} SOLVER.WARMUP_EPOCHS 1 SOLVER.WARMUP_ITERS 5"),
    Case(SOLVER, "SOLVER.WARMUP_ITERS", f"{DEMO} SOLVER.WARMUP_EPOCHS 1 SOLVER.WARMUP_ITERS 5"),
    Case(SOLVER, "SOLVER.WARMUP_ITERS", f"{MULTIGRID} SOLVER.WARMUP_ITERS 5"),
    Case("config/defaults/weights.py", "TRAIN.ENABLE",
         "configs/finetune/zero_shot.yaml TRAIN.ENABLE True"),
    Case("projects/videomoco/config.py", "CONTRASTIVE.MOCO_MULTI_VIEW_QUEUE",
         "tests/projects/videomoco/tiny.yaml CONTRASTIVE.MOCO_MULTI_VIEW_QUEUE True"),
    Case("projects/vsr/config.py", "VSR.GAN.PERCEPTUAL_WEIGHT",
         "tests/projects/vsr/tiny_gan.yaml VSR.GAN.PERCEPTUAL_WEIGHT 1"),
    Case("projects/refvos/config.py", "REFVOS.MODEL.APPEARANCE.WEIGHTS_PATH",
         "tests/projects/refvos/tiny.yaml REFVOS.MODEL.APPEARANCE.WEIGHTS_PATH torchvision"),
]  # fmt: skip

RUN, FIRST = "run --cfg c.yaml OUTPUT_DIR out", "run --cfg c.yaml OUTPUT_DIR first"
LISTS = "run --cfg lists.yaml OUTPUT_DIR out"
TRUSTED = "--opts PROJECTS [tests.engine.pixels]"
PREDICT = f"predict out videos/red/0.mp4 {TRUSTED}"
TUNED = f"{RUN} TRAIN.THRESHOLD_BY f1 MODEL.POSITIVE_CLASS red"
GROUPED = ("{path},{name},person{number}", "path,label,group")
AVERAGED = (TUNED, f"{TUNED} OUTPUT_DIR other SOLVER.BASE_LR 0.001")
AVERAGE = "average out other --out mean.pyth"
STUDENT = f"{RUN} DISTILL.TEACHER teacher"
BOTH_WEIGHTS = "DISTILL.LOGIT_WEIGHT DISTILL.FEATURE_WEIGHT"
CHARADES = (
    "run --cfg lists.yaml OUTPUT_DIR out TRAIN.DATASET charades DATA.PATH_TO_DATA_DIR frames "
    "DATA.PATH_PREFIX frames MODEL.NUM_CLASSES 2 DATA.ALLOW_OVERLAP True"
)
EVENTS = (
    "run --cfg configs/localisation/features.yaml OUTPUT_DIR out DATA.TRAIN_LIST events.csv "
    "LOCALISATION.FEATURE_DIR features LOCALISATION.FEATURE_WIDTH 4 LOCALISATION.WIDTH 16 "
    "SOLVER.MAX_ITER 2 SOLVER.WARMUP_ITERS 0 TRAIN.BATCH_SIZE 1 DATA_LOADER.NUM_WORKERS 0 "
    "NUM_GPUS 0 TENSORBOARD.ENABLE False DATA.VAL_FRACTION 0.2 DATA.TEST_FRACTION 0.2"
)
IN_SECONDS = "LOCALISATION.WINDOW 1 LOCALISATION.STRIDE 1"
CATALOG, WEIGHTS = "datasets/catalog", "checkpoints/checkpoint_epoch_00001.pyth"

#: Following these succeeds if the command runs to its end.
JOB_CASES = [
    # Checkpoints and finished runs.
    Case("checkpoint/comparison.py", "TRAIN.ENABLE", f"{FIRST} SOLVER.BASE_LR 0.5"),
    Case("checkpoint/partial.py", "TRAIN.CHECKPOINT_ALLOW_PARTIAL",
         f"{RUN} TRAIN.CHECKPOINT_FILE_PATH weights.pyth",
         (save_weights(lambda weights: {**weights, "layer.bias": torch.zeros(3)}),)),
    # Thresholds.
    Case("engine/job/thresholds.py", "MODEL.POSITIVE_CLASS", f"{RUN} TRAIN.THRESHOLD_BY f1"),
    Case("engine/job/thresholds.py", "TRAIN.THRESHOLD_BY", RUN, (TUNED,)),
    Case("checkpoint/metadata.py", "MODEL.THRESHOLDS",
         f"{PREDICT} TEST.NUM_ENSEMBLE_VIEWS 2", (TUNED,)),
    Case("checkpoint/metadata.py", "MODEL.THRESHOLDS",
         PREDICT.replace("out", "mean.pyth"), (*AVERAGED, AVERAGE)),
    Case("checkpoint/metadata.py", "TRAIN.ENABLE TEST.CHECKPOINT_FILE_PATH",
         PREDICT.replace("out", "mean.pyth"), (*AVERAGED, AVERAGE), f"{TUNED} OUTPUT_DIR new"),
    Case("cli/average.py", "TRAIN.ENABLE TEST.CHECKPOINT_FILE_PATH",
         AVERAGE, AVERAGED, f"{TUNED} OUTPUT_DIR new"),
    # Labels.
    Case(f"{CATALOG}/classes.py", "MODEL.NUM_CLASSES", f"{RUN} MODEL.NUM_CLASSES 5"),
    Case(f"{CATALOG}/classes.py", "DATA.MULTI_LABEL", LISTS, all_listed("{path},{name}|dark")),
    Case(f"{CATALOG}/classes.py", "MODEL.CLASS_NAMES", f"{LISTS} MODEL.NUM_CLASSES 2",
         (listed("train", "{path},1", last="../videos/red/9.mp4,2"),)),
    Case(f"{CATALOG}/classes.py", "MODEL.CLASS_NAMES", LISTS,
         (listed("train", "{path},1", last="../videos/red/9.mp4,2"),
          listed("val", "{path},{label}"))),
    Case(f"{CATALOG}/classes.py", "MODEL.CLASS_NAMES", f"{RUN} DATA.EXTRA_TRAIN_LIST new.csv",
         (lambda: shutil.move("videos/red/9.mp4", "new.mp4"),
          write("new.csv", "path,label\nnew.mp4,dark red\n"))),
    Case(f"{CATALOG}/label_files.py", "DATA.LABELS_FROM_FOLDERS", RUN,
         (write("videos/notes.csv", "path,label\nred/0.mp4,blue\nred/1.mp4,red\n"),)),
    Case(f"{CATALOG}/label_sets.py", "MODEL.NUM_CLASSES", f"{LISTS} DATA.MULTI_LABEL True",
         all_listed("{path} 3 {label}", header="")),
    Case(f"{CATALOG}/lists/rows.py", "DATA.MULTI_LABEL", LISTS,
         all_listed("{path} {label} 2", header="")),
    Case("tasks/losses.py", "DATA.MULTI_LABEL", f"{RUN} MODEL.LOSS_FUNC bce_logit"),
    Case("engine/job/sets.py", "DATA.TARGET_COLUMNS",
         f"{LISTS} TASK_NAME regression TRAIN.ENABLE False DATA.TARGET_COLUMNS [size]",
         (*all_listed("{path},{number},{label}", "path,size,speed"),
          f"{LISTS} TASK_NAME regression DATA.TARGET_COLUMNS '[size, speed]'")),
    # Missing files and splits.
    Case(f"{CATALOG}/lists/base.py", "DATA.SKIP_MISSING", LISTS,
         (*all_listed(), remove("videos/red/0.mp4"))),
    Case(f"{CATALOG}/splitting.py", "DATA.SKIP_MISSING", f"{RUN} SOLVER.MAX_EPOCH 2",
         (RUN, remove("videos/red/0.mp4"))),
    Case("engine/job/test.py", "TEST.ALLOW_SKIPPED", LISTS,
         (*all_listed(), write("videos/red/7.mp4", "damaged"))),
    Case(f"{CATALOG}/layout.py", "TRAIN.ENABLE",
         f"{LISTS} TEST.CHECKPOINT_FILE_PATH first/{WEIGHTS} DATA.ALLOW_OVERLAP True",
         (listed("test"),)),
    Case(f"{CATALOG}/layout.py", "TRAIN.EVAL_PERIOD", LISTS,
         (*all_listed(), write("lists/val.csv", "path,label\n"))),
    Case(f"{CATALOG}/layout.py", "TEST.ENABLE", LISTS,
         (*all_listed(), write("lists/test.csv", "path,label\n"))),
    Case(f"{CATALOG}/layout.py", "DATA.SPLIT_RUN_DIR DATA.ALLOW_OVERLAP",
         f"{RUN} TRAIN.ENABLE False", (f"{RUN} DATA.TEST_FRACTION 0 TEST.ENABLE False",),
         f"{RUN} TRAIN.ENABLE False OUTPUT_DIR new TEST.CHECKPOINT_FILE_PATH out/{WEIGHTS}"),
    Case("datasets/builtin/charades.py", "DATA.MULTI_LABEL", CHARADES, (write_frame_lists("0,1"),)),
    Case("datasets/builtin/frame_list_dataset.py", "DATA.SKIP_MISSING",
         f"{CHARADES} DATA.MULTI_LABEL True",
         (write_frame_lists("0,1"), lambda: shutil.rmtree("frames/train1"))),
    Case("datasets/events/dataset.py", "DATA.TEST_FRACTION", f"{EVENTS} {IN_SECONDS}",
         (write_events(videos_with_events=2),)),
    Case("tasks/localisation/features.py", "LOCALISATION.FEATURE_FRAMES",
         f"{EVENTS} LOCALISATION.FEATURE_FRAMES [16,4]", (write_events(videos_with_events=10),),
         f"{EVENTS} LOCALISATION.FEATURE_FRAMES [16,4] {IN_SECONDS}"),
    # Groups and leaks.
    Case(f"{CATALOG}/layout.py", "DATA.GROUP_PATTERN", f"{LISTS} DATA.GROUP_PATTERN '(\\d)\\.mp4'",
         all_listed(*GROUPED)),
    Case(f"{CATALOG}/layout.py", "DATA.GROUP_COLUMN", f"{LISTS} DATA.GROUP_PATTERN '(\\d)\\.mp4'",
         all_listed(*GROUPED)),
    Case(f"{CATALOG}/lists/reader.py", "DATA.GROUP_COLUMN", LISTS,
         (*all_listed(*GROUPED), listed("train", *GROUPED, last="../videos/red/9.mp4,red,"))),
    Case(f"{CATALOG}/shared_groups.py", "DATA.ALLOW_OVERLAP", LISTS,
         all_listed("{path},{name},anna", "path,label,group")),
    Case(f"{CATALOG}/shared_groups.py", "DATA.AUTO_GROUPS", LISTS,
         (copy("videos/red/8.mp4", "v_Red_g01_c01.mp4"),
          copy("videos/red/9.mp4", "v_Red_g01_c02.mp4"),
          listed("train", last="../v_Red_g01_c01.mp4,red"), listed("val"),
          listed("test", last="../v_Red_g01_c02.mp4,red"))),
    Case(f"{CATALOG}/stratified_split.py", "DATA.AUTO_GROUPS", RUN,
         (into_sub_folders(lambda number: f"day{number % 2}"),)),
    Case(f"{CATALOG}/stratified_split.py", "DATA.TEST_FRACTION", RUN,
         (into_sub_folders(lambda number: f"day{number % 2}"),)),
    Case(f"{CATALOG}/stratified_split.py", "DATA.ALLOW_OVERLAP",
         f"{RUN} TRAIN.CHECKPOINT_FILE_PATH everything/{WEIGHTS} DATA.PATH_TO_DATA_DIR copies",
         (copy("videos", "copies"), listed("train", numbers=range(10)),
          f"{LISTS} OUTPUT_DIR everything TEST.ENABLE False TRAIN.EVAL_PERIOD 0")),
    Case("engine/crossval/folds.py", "DATA.AUTO_GROUPS",
         "crossval --cfg lists.yaml --folds 3 OUTPUT_DIR out DATA.PATH_TO_DATA_DIR videos",
         (into_sub_folders(lambda number: f"day{number % 2}"),)),
    Case("data_tools/check.py", "DATA.ALLOW_OVERLAP", "check --cfg lists.yaml --workers 1",
         (*all_listed(), copy("videos/red/0.mp4", "videos/red/7.mp4"))),
    Case("engine/job/overlap.py", "DATA.ALLOW_OVERLAP", LISTS,
         (*all_listed(), copy("videos/red/0.mp4", "videos/red/7.mp4"))),
    Case("engine/job/overlap.py", "DATA.ALLOW_OVERLAP",
         f"{LISTS} TRAIN.ENABLE False DATA.TEST_LIST more.csv",
         (*all_listed(*GROUPED), LISTS, remove("lists/train.csv"),
          write("lists/more.csv", "path,label,group\n../videos/red/9.mp4,red,person0\n"))),
    # Sweeps, jobs and machines.
    Case("engine/job/same_videos.py", "DATA.SUMMARY_FILE", f"{LISTS} DATA.SUMMARY_FILE videos.json",
         (*all_listed(), f"{FIRST} OUTPUT_DIR other DATA.SUMMARY_FILE videos.json")),
    Case("engine/sweep/grid.py", "VAL.SHUFFLE",
         "sweep --cfg c.yaml --seeds 2 OUTPUT_DIR out VAL.SHUFFLE True VAL.MAX_SAMPLES 3"),
    Case("engine/cluster/environment.py", "TRAIN.AUTO_RESUME",
         f"{RUN} TRAIN.AUTO_RESUME False HOOKS [{__name__}.StopsTheJob]"),
    Case("projects/vsr/task.py", "SOLVER.FREEZE SOLVER.LR_MULTIPLIERS VSR.LOSS.FLOW_WEIGHT",
         f"run --cfg {ROOT}/tests/projects/vsr/tiny.yaml OUTPUT_DIR out SOLVER.MAX_ITER 1 "
         "TEST.ENABLE False SOLVER.FREEZE '[[spynet, 5]]' "
         "VSR.LOSS.FLOW_WEIGHT 0"),
    # Extra inputs and teachers.
    Case("datasets/inputs/building.py", "AUG.AA_TYPE", f"{RUN} INPUTS.EXTRA [pose] AUG.ENABLE True",
         (write_arrays(".pose.npy", (2, 17, 3)),)),
    Case("datasets/inputs/checking.py", "DATA.SKIP_MISSING", f"{LISTS} INPUTS.EXTRA [pose]",
         (*all_listed(), write_arrays(".pose.npy", (2, 17, 3), without="videos/red/0.mp4"))),
    Case("tasks/distillation/task.py", BOTH_WEIGHTS, STUDENT,
         (f"{RUN} OUTPUT_DIR teacher DATA.MULTI_LABEL True",)),
    Case("tasks/distillation/teacher.py", "DISTILL.TEACHER_REVISION",
         f"{RUN} DISTILL.TEACHER first DISTILL.TEACHER_REVISION abc"),
    Case("tasks/distillation/teacher.py", BOTH_WEIGHTS, STUDENT,
         (write_arrays(".pose.npy", (2, 17, 3)), f"{RUN} OUTPUT_DIR teacher INPUTS.EXTRA [pose]")),
    Case("tasks/distillation/task.py", "DISTILL.LABEL_WEIGHT",
         f"{RUN} DISTILL.TEACHER first DISTILL.LOGIT_WEIGHT 0 DISTILL.FEATURE_WEIGHT 1 "
         "SETS.a.DISTILL.UNLABELLED [train] TRAIN.WORKFLOW '[[a, 1]]' PROBE.CACHE_DIR cache"),
]  # fmt: skip

#: Advice whose set-up is costly, by file and option, and the test module that has it and types it.
TYPED_ELSEWHERE = {
    ("projects/refvos/data/a2d.py", "DATA.SKIP_MISSING"): "projects/refvos/test_data.py",
    ("checkpoint/weights.py", "TRAIN.CHECKPOINT_INFLATE"): "checkpoint/test_weights.py",
    ("checkpoint/code_record.py", "TRAIN.ALLOW_CHANGED_CODE"): "engine/test_user_code.py",
    ("tasks/changed_code.py", "TRAIN.ALLOW_CHANGED_CODE"): "tasks/test_changed_code.py",
    ("checkpoint/store.py", "TRAIN.ENABLE"): "engine/step/test_sharding.py",
    ("cli/predict.py", "DATA.ALLOW_URLS"): "inference/test_predict.py",
    ("datasets/decoder/__init__.py", "DATA.ALLOW_URLS"): "inference/test_predict.py",
    (f"{CATALOG}/lists/reader.py", "DATA.ALLOW_URLS"): "datasets/catalog/test_lists.py",
    ("datasets/video_dataset.py", "DATA.ALLOW_URLS"): "utils/stores/test_files.py",
    ("report/offline.py", "DATA.ALLOW_URLS"): "report/test_passing_on.py",
    ("engine/trainer.py", "TRAIN.DETECT_ANOMALY"): "engine/test_debugging.py",
    ("tasks/probabilities.py", "MODEL.HEAD_ACT"): "tasks/test_own_model.py",
    ("datasets/builtin/ava/dataset.py", "DETECTION.ENABLE"): "datasets/builtin/test_ava.py",
    **{
        ("tasks/distillation/teacher.py", option): "tasks/distillation/test_distillation.py"
        for option in BOTH_WEIGHTS.split()
    },
}
#: Advice that no test types. Only the names of its options are checked.
NOT_TYPED = {
    ("engine/bench.py", "DATA_LOADER.NUM_WORKERS"),  # It depends on timing.
    ("engine/cluster/process_group.py", "NUM_GPUS"),  # It needs a launcher that hides GPUs.
    ("models/pretrained/families/vivit.py", "DATA.MEAN"),  # These need the published processor.
    ("models/pretrained/families/vivit.py", "DATA.STD"),
}
