"""Distillation: what the teacher sees, what the student learns, and what it needs afterwards."""

import ast
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax

from slowvid import config, datasets, meters, models, tasks
from slowvid.config import load_config
from slowvid.datasets import SampleKey
from slowvid.inference import Predictor
from slowvid.tasks import Distillation, TeacherSimilarity, load_teacher
from slowvid.tasks.probe.cache import FeatureCache
from slowvid.utils import errors, tensors
from slowvid.utils.errors import UserError
from slowvid.utils.signals import StopRequest
from tests.datasets.videos import moving_frames, write_video
from tests.engine.job.support import CONFIG, TEST_ONLY, write_videos
from tests.engine.runs import assert_same_state, newest, table
from tests.inference.support import QUIET, scores_in, slowvid
from tests.models.pretrained.support import FROZEN, run
from tests.support import ROOT, records, run_here

TINY = ROOT / "tests/tasks/distillation/tiny.yaml"
ONE_EPOCH = ("SOLVER.MAX_EPOCH", 1, "SOLVER.LR_POLICY", "constant")
TAUGHT = ("DISTILL.TEACHER", "teacher", "PROBE.CACHE_DIR", "cache")
FEATURES_ONLY = ("DISTILL", {"LOGIT_WEIGHT": 0, "FEATURE_WEIGHT": 1, "LABEL_WEIGHT": 0})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with red and blue videos, a config, and the run "teacher" of a larger input."""
    folder = tmp_path_factory.mktemp("trained")
    write_videos(folder / "videos")
    (folder / "c.yaml").write_text(CONFIG)
    own_input = {"NUM_FRAMES": 3, "TRAIN_CROP_SIZE": 64, "TEST_CROP_SIZE": 64, "MEAN": [0.3] * 3}
    own_input |= {"TRAIN_JITTER_SCALES": [64, 64], "PATH_TO_DATA_DIR": str(folder / "videos")}
    options = ("DATA", own_input, "DATA.SPLIT_SEED", 3, "TEST.ENABLE", False)
    run_here(folder / "c.yaml", folder / "teacher", *options)
    return folder


@pytest.fixture
def project(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return ("DATA.PATH_TO_DATA_DIR", str(trained / "videos"))


def test_the_teacher_sees_the_students_time_range_crop_and_flip_at_its_own_size(project):
    # Red tells the column, green the row, and blue the time.
    time, row, column = np.meshgrid(np.arange(40), np.arange(64), np.arange(96), indexing="ij")
    frames = np.stack([2 * column + 30, 3 * row + 30, 5 * time + 30], axis=-1).astype(np.uint8)
    write_video(Path("ramps/a.mp4"), frames, options={"qp": "0"}, pix_fmt="yuv444p")
    Path("ramps/train.csv").write_text("a.mp4\n")
    student_input = {
        "SAMPLING_RATE": 8,
        "TRAIN_JITTER_SCALES": [40, 64],
        "PATH_TO_DATA_DIR": "ramps",
    }
    options = ["DATA", student_input, "DISTILL.UNLABELLED", ["train"], "TEST.ENABLE", False]
    cfg = load_config("c.yaml", [*TAUGHT, *options, "TRAIN.EVAL_PERIOD", 0])
    dataset = Distillation.build_dataset(cfg, "train")
    assert dataset.class_names == ["blue", "red"]
    flips = set()
    for seed in range(6):
        torch.manual_seed(seed)
        sample = dataset[SampleKey(0)]
        student, teacher = sample["frames"][0].float(), sample["teacher_frames"][0].float()
        assert teacher.shape == (3, 64, 64, 3) and "label" not in sample
        halved = teacher.view(3, 32, 2, 32, 2, 3).mean((2, 4))
        assert (halved[::2] - student).abs().mean() < 1
        assert (halved[1] - student.mean(0)).abs().mean() < 2
        flips.add(bool(student[0, 0, 0, 0] > student[0, 0, -1, 0]))
    assert flips == {False, True}


def test_cached_outputs_are_those_of_the_teachers_predictor(project):
    options = {"TEACHER_INPUT": "video", "FEATURE_WEIGHT": 1}
    cfg = load_config("c.yaml", [*project, *TAUGHT, "DISTILL", options])
    dataset = Distillation.build_dataset(cfg, "train")
    dataset.fill_cache(torch.device("cpu"), StopRequest())
    sample, [path], teacher = dataset[SampleKey(5)], dataset.media(5), Predictor("teacher")
    assert sample["teacher_logits"].exp() == pytest.approx(teacher.scores(path), abs=1e-5)
    assert sample["teacher_features"] == pytest.approx(teacher.features(path), abs=1e-5)


def test_the_loss_is_hintons_on_classes_matched_by_name(project):
    options = ["MODEL.CLASS_NAMES", ["red", "blue"], "DISTILL.TEMPERATURE", 3]
    task = Distillation(load_config("c.yaml", [*TAUGHT, *options]))
    student, teacher = torch.randn(2, 5, 2, generator=torch.Generator().manual_seed(0))
    batch = {"frames": torch.zeros(5, 1)}
    losses, _ = task.classifier_losses(student, {"teacher_logits": teacher}, batch, None)
    divergence = rel_entr(softmax(teacher.flip(1) / 3, axis=1), softmax(student / 3, axis=1))
    assert losses == {"logit_loss": pytest.approx(9 * divergence.sum(1).mean(), rel=1e-4)}


def test_cka_is_that_of_the_centred_gram_matrices():
    student, teacher = torch.randn(9, 3).double(), torch.randn(9, 5).double() + 4
    centring = np.eye(9) - 1 / 9
    first, second = (centring @ (x @ x.T).numpy() @ centring for x in (student, teacher))
    expected = (first * second).sum() / (np.linalg.norm(first) * np.linalg.norm(second))
    found = TeacherSimilarity().compute({"student": student, "teacher": teacher})
    assert float(found["teacher_cka"]) == pytest.approx(expected)


def test_a_student_resumes_only_with_its_teacher_and_then_needs_none(project):
    options = (*project, *TAUGHT, "DISTILL.FEATURE_WEIGHT", 1, *ONE_EPOCH)
    longer = ("SOLVER.MAX_EPOCH", 2)
    run_here("c.yaml", "whole", *options, *longer)
    run_here("c.yaml", "student", *options)
    assert list(newest("student")["resume"]["nets"]) == ["projector"]

    shutil.copytree("teacher", "moved")
    Path("teacher/checkpoints/checkpoint_epoch_00002.pyth").unlink()
    with pytest.raises(UserError, match=r"Cannot resume .* DISTILL\.TEACHER_REVISION was"):
        run_here("c.yaml", "student", *options, *longer)
    run_here("c.yaml", "student", *options, *longer, "DISTILL.TEACHER", "moved")
    assert_same_state("student", "whole")

    for folder in ("teacher", "moved"):
        shutil.rmtree(folder)
    tasks.distillation.teacher._latest.clear()
    rows = table("student/test_predictions.csv")
    scores = Predictor("student").scores(f"{project[1]}/{rows[0]['video']}")
    assert scores == pytest.approx(scores_in(rows)[0], abs=1e-5)
    for with_or_without_teacher in (options, project):
        run_here("c.yaml", "student", *with_or_without_teacher, *TEST_ONLY)
        assert table("student/test_predictions.csv") == rows
    start = ("TRAIN.CHECKPOINT_FILE_PATH", "student/checkpoints/checkpoint_epoch_00002.pyth")
    run_here("c.yaml", "tuned", *project, *start, *ONE_EPOCH)
    assert records("tuned", "test_final")


def test_the_teachers_training_videos_are_never_scored(project):
    write_videos("other", seed=1)
    run_here("c.yaml", "student", *TAUGHT, "DATA.PATH_TO_DATA_DIR", "other", *ONE_EPOCH)
    Path("all.csv").write_text("".join(f"blue/{number:02d}.mp4 blue\n" for number in range(10)))
    leaking = ("DATA.TEST_LIST", str(Path("all.csv").resolve()), "DATA.PATH_PREFIX", project[1])
    weights = ("TEST.CHECKPOINT_FILE_PATH", "student/checkpoints/checkpoint_epoch_00001.pyth")
    with pytest.raises(UserError, match=r"6 of the 10 test videos .*student.* was trained on"):
        run_here("c.yaml", "test", *TEST_ONLY, *weights, *leaking)

    shutil.copytree("other", "given/train")
    shutil.copytree(project[1], "given/val")
    given = ("DATA.PATH_TO_DATA_DIR", "given", "TEST.ENABLE", False)
    with pytest.raises(UserError, match="videos that the teacher teacher was trained on"):
        run_here("c.yaml", "leak", *TAUGHT, *given)


def test_videos_without_any_label(project):
    write_videos("other", seed=1)
    Path("flat").mkdir()
    for path in Path("other").glob("*/*.mp4"):
        path.rename(f"flat/{path.parent.name}{path.name}")
    options = {"UNLABELLED": ["train", "val", "test"], "FEATURE_WEIGHT": 1}
    run_here("c.yaml", "student", *TAUGHT, "DISTILL", options, "DATA.PATH_TO_DATA_DIR", "flat")
    [result] = records("student", "test_final")
    assert 0 < result["teacher_cka"] <= 1 and "top1_acc" not in result
    rows = table("student/test_predictions.csv")
    videos = [f"flat/{row['video']}" for row in rows]
    choices = [
        torch.stack([Predictor(model).scores(video) for video in videos]).argmax(1)
        for model in ("student", "teacher")
    ]
    assert result["teacher_agreement"] == 100 * (choices[0] == choices[1]).float().mean()
    for column, labels in zip(("prediction_name", "teacher_prediction_name"), choices, strict=True):
        assert [row[column] for row in rows] == [("blue", "red")[label] for label in labels]


def test_several_heads_agree_only_if_each_does():
    names = ["verb=cut", "verb=wash", "noun=onion", "noun=pan"]
    options = {"DATA.LABEL_COLUMNS": ["verb", "noun"], "MODEL.CLASS_NAMES": names}
    heads = config.label_heads(config.with_keys(config.default_config(), options))
    metric = tasks.TeacherAgreement(names, heads)
    student = torch.tensor([[0.9, 0.1, 0.4, 0.6]] * 2)
    teacher = torch.tensor([[2.0, 1, 3, 4], [5, 1, 4, 3]])
    rows = metric.rows(tasks.Output({}, {"scores": student, "teacher_logits": teacher}), {})
    assert metric.compute(rows) == {"teacher_agreement": 50}
    assert metric.columns(rows)["noun_teacher_prediction_name"] == ["pan", "onion"]


def test_labelled_and_unlabelled_sets_take_turns(project):
    write_videos("archive", seed=1)
    archive = {"DATA": {"PATH_TO_DATA_DIR": "archive"}, "DISTILL": {"UNLABELLED": ["train"]}}
    sets = ("SETS", {"labelled": {}, "archive": archive})
    workflow = ("TRAIN.WORKFLOW", [["labelled", 1], ["archive", 1]])
    run_here("c.yaml", "student", *project, *TAUGHT, *sets, *workflow, *ONE_EPOCH)
    assert {"label_loss", "logit_loss"} <= records("student", "train_epoch")[0].keys()
    assert "top1_acc" in records("student", "test_final")[0]


def test_features_and_labels_train_a_classifier_if_any_set_has_labels(project):
    write_videos("archive", seed=1)
    archive = {"DATA": {"PATH_TO_DATA_DIR": "archive", "VAL_FRACTION": 0, "TEST_FRACTION": 0}}
    sets = ("SETS", {"labelled": {"DISTILL": {"UNLABELLED": []}}, "archive": archive})
    features = ("DISTILL", {"LOGIT_WEIGHT": 0, "FEATURE_WEIGHT": 1, "UNLABELLED": ["train"]})
    options = (*project, *TAUGHT, *sets, *features, *ONE_EPOCH)
    with pytest.raises(UserError, match="nothing would train the classifier"):
        run_here("c.yaml", "refused", *options, "TRAIN.WORKFLOW", [["archive", 1]])
    run_here("c.yaml", "student", *options, "TRAIN.WORKFLOW", [["archive", 1], ["labelled", 1]])
    assert {"label_loss", "feature_loss"} <= records("student", "train_epoch")[0].keys()
    assert "top1_acc" in records("student", "test_final")[0]


def test_a_project_may_declare_the_teacher_option_for_its_own_task(project):
    Path("own_distillation.py").write_text(
        "from slowvid.tasks import TASK_REGISTRY, Classification\n"
        "CONFIG_DEFAULTS = {'DISTILL': {'TEACHER': '', 'TEMPERATURE': 4.0, 'ALPHA': 0.5}}\n"
        "@TASK_REGISTRY.register()\n"
        "class OwnDistillation(Classification): pass\n"
    )
    own = ("PROJECTS", ["own_distillation.py"], "TASK_NAME", "own_distillation")
    run_here("c.yaml", "student", *project, *own, "DISTILL.TEACHER", "own.pt", *ONE_EPOCH)
    assert "top1_acc" in records("student", "test_final")[0]


def test_a_published_backbone_teaches_features_to_a_model_that_is_then_fine_tuned(project, tiny):
    teacher = ("DISTILL.TEACHER", str(tiny("dinov2").folder), "PROBE.CACHE_DIR", "cache")
    with pytest.raises(UserError, match=r"gives no class scores.*DISTILL\.LOGIT_WEIGHT 0"):
        run_here("c.yaml", "student", *teacher)
    run_here("c.yaml", "student", *teacher, *FEATURES_ONLY, *ONE_EPOCH, "TEST.ENABLE", False)
    assert 0 < records("student", "val_epoch")[0]["teacher_cka"] <= 1
    assert Predictor("student").features("videos/red/00.mp4").shape == (16,)
    start = ("TRAIN.CHECKPOINT_FILE_PATH", "student/checkpoints/checkpoint_epoch_00001.pyth")
    run_here("c.yaml", "tuned", *start, *ONE_EPOCH)
    assert "top1_acc" in records("tuned", "test_final")[0]


def test_a_frozen_teachers_backbone_never_runs_again(project, tiny, data, monkeypatch):
    run(FROZEN, Path("frozen"), tiny("xclip").folder, data)
    monkeypatch.setattr(FeatureCache, "write", lambda *_: pytest.fail("Features were computed."))
    options = {"TEACHER": "frozen", "TEACHER_INPUT": "video", "FEATURE_WEIGHT": 1}
    cfg = load_config("c.yaml", ["DATA.PATH_TO_DATA_DIR", str(data), "DISTILL", options])
    dataset = Distillation.build_dataset(Distillation.complete_config(cfg), "train")
    dataset.fill_cache(torch.device("cpu"), StopRequest())
    sample, [path], teacher = dataset[SampleKey(1)], dataset.media(1), Predictor("frozen")
    assert sample["teacher_logits"].exp() == pytest.approx(teacher.scores(path), abs=1e-4)
    assert sample["teacher_features"] == pytest.approx(teacher.features(path), abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["DISTILL.TEACHER", "nowhere"], "DISTILL.TEACHER cannot be loaded"),
        (["DISTILL.TEACHER", "SlowFast"], "DISTILL.TEACHER cannot be loaded"),
        (["DISTILL.TEACHER", "ShiftMatcher"], "has the classes blue, red, which the teacher"),
        ([*TAUGHT, "DISTILL.TEACHER_REVISION", "abc"], "has the hash"),
        ([*TAUGHT, "DISTILL.LOGIT_WEIGHT", 0], "teaches nothing"),
        ([*TAUGHT, "MIXUP.ENABLE", True], "MIXUP.ENABLE has no effect"),
        ([*TAUGHT, "TASK_NAME", "regression"], "student predicts numbers, but the teacher"),
        (["DISTILL.FEATURE_WEIGHT", 1], "no effect without DISTILL.TEACHER"),
    ],
)
def test_mistakes_are_named(project, overrides, message):
    with pytest.raises(UserError, match=message):
        run_here("c.yaml", "student", *project, *overrides)


def test_the_tasks_use_only_exported_names():
    public = {
        name for module in (config, datasets, meters, models, tasks) for name in module.__all__
    }
    public |= {*errors.__all__, *tensors.__all__}
    source = ast.parse((ROOT / "slowvid/tasks/distillation/task.py").read_text())
    imports = [node for node in ast.walk(source) if isinstance(node, ast.ImportFrom)]
    used = {alias.name for node in imports if "slowvid" in node.module for alias in node.names}
    assert "load_teacher" in used and used <= public


def test_a_teacher_that_brightens_gets_dark_clips_brightened(project, tiny):
    write_video(Path("night/0.mp4"), moving_frames(8) // 10)
    Path("night/train.csv").write_text("0.mp4\n")
    options = ["DISTILL.TEACHER", str(tiny("dinov2").folder), "DISTILL.UNLABELLED", ["train"]]
    options += ["DATA.PATH_TO_DATA_DIR", "night", "TEST.ENABLE", False, "TRAIN.EVAL_PERIOD", 0]
    cfg = load_config("c.yaml", [*options, "DISTILL", {"LOGIT_WEIGHT": 0, "FEATURE_WEIGHT": 1}])
    sample = Distillation.build_dataset(cfg, "train")[SampleKey(0)]
    assert sample["frames"].max() < 40 and sample["teacher_frames"].float().mean() > 80


def test_a_published_teacher_comes_with_its_own_input(tiny):
    cfg = config.default_config(["DISTILL.TEACHER", str(tiny("dinov2").folder), *FEATURES_ONLY])
    published = config.default_config(["MODEL.BACKBONE", str(tiny("dinov2").folder)])
    expected = models.with_model_input(published).DATA.MEAN
    assert load_teacher(cfg).cfg.DATA.MEAN == expected != cfg.DATA.MEAN


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["multilabel", "multihead", "regression"])
def test_other_kinds_of_label(tmp_path, kind):
    recipe = ROOT / f"tests/tasks/tiny_{kind}.yaml"
    options = (*QUIET, "DATA.PATH_TO_DATA_DIR", str(tmp_path), "TRAIN.MAX_SAMPLES", 12)
    run_here(recipe, tmp_path / "teacher", *options, "TEST.ENABLE", False)
    distill = {"TEACHER": str(tmp_path / "teacher"), "UNLABELLED": ["train", "val"]}
    distill["TEACHER_INPUT"] = "video" if kind == "multilabel" else "clip"
    options += ("PROBE.CACHE_DIR", str(tmp_path / "cache"))
    run_here(recipe, tmp_path / "student", *options, "DISTILL", distill, "RNG_SEED", 5)
    [epoch] = records(tmp_path / "student", "train_epoch")
    assert epoch["loss"] == pytest.approx(epoch["logit_loss"]) and epoch["loss"] > 0
    assert records(tmp_path / "student", "test_final")[0]["num_videos"] > 0


@pytest.mark.slow
def test_predict_and_export_give_the_demos_test_scores(tmp_path):
    run_here(TINY, tmp_path, *QUIET, "TEST.NUM_ENSEMBLE_VIEWS", 1)
    rows = table(tmp_path / "test_predictions.csv")
    videos = [next(tmp_path.glob(f"*/{row['video']}")) for row in rows]
    slowvid("predict", tmp_path, *videos, "--out", tmp_path / "predicted.csv")
    torch.testing.assert_close(scores_in(table(tmp_path / "predicted.csv")), scores_in(rows))
    slowvid("export", tmp_path, "--out", tmp_path / "model.pt2")
    test_set = datasets.build_dataset(load_config(tmp_path / "resolved_config.yaml"), "test")
    clips = torch.cat([test_set[SampleKey(index)]["frames"] for index in range(len(rows))])
    exported = torch.export.load(tmp_path / "model.pt2").module()(clips)
    torch.testing.assert_close(exported, scores_in(rows), atol=1e-5, rtol=0)
