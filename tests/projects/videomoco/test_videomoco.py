import itertools
import math
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from slowvid.projects.videomoco.dropping import draw_frames, drop_frames
from slowvid.projects.videomoco.generator import FrameScorer

from slowvid.config import load_config
from slowvid.tasks import build_task
from slowvid.utils.errors import UserError
from tests.engine.runs import newest
from tests.support import ROOT, records, run_here
from tests.tasks.contrastive.support import NO_JITTER, clock_at, gradients, make_batch, make_engine

TINY = Path(__file__).parent / "tiny.yaml"
CONFIGS = ROOT / "projects/videomoco/configs"
QUIET = ("TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False)


def test_the_generator_has_the_published_size():
    generator = FrameScorer(32, 112)
    assert sum(p.numel() for p in generator.parameters()) == 558_560
    assert generator.lstm.input_size == 13**2


@pytest.mark.parametrize(("frames", "crop", "seen"), [(2, 5, 5), (5, 30, 30), (3, 32, 45)])
def test_the_generator_takes_any_clip(frames, crop, seen):
    scores = FrameScorer(frames, crop)(torch.randn(2, 3, frames, seen, seen))
    assert scores.shape == (2, frames)


@pytest.mark.parametrize("gradient", ["reinforce", "surrogate"])
@pytest.mark.parametrize(("scores", "dropped"), [("lowest", {0, 3}), ("highest", {1, 4})])
def test_dropped_frames_become_their_own_mean(gradient, scores, dropped):
    keys = {"DROP_SHARE": 0.4, "DROP_SCORES": scores, "GENERATOR_GRADIENT": gradient}
    task = build_task(load_config(TINY, ["DATA.NUM_FRAMES", 5, "VIDEOMOCO", keys]))
    clips = torch.randn(1, 3, 5, 2, 2)
    found = drop_frames(clips, task.choose_frames(torch.tensor([[100.0, 400, 200, 50, 250]]))[0])
    for time, frame in enumerate(clips.unbind(2)):
        expected = frame.mean().expand_as(frame) if time in dropped else frame
        torch.testing.assert_close(found[:, :, time], expected)


def test_frames_are_drawn_as_often_as_their_log_probability_says():
    torch.manual_seed(0)
    shares, draws = [0.1, 0.2, 0.3, 0.4], 20_000
    chosen, logs = draw_frames(torch.tensor(shares).log().expand(draws, 4) + 7, 2)
    pairs = [*map(tuple, chosen.tolist())]
    counts, said = Counter(pairs), dict(zip(pairs, logs.exp().tolist(), strict=True))
    for first, second in itertools.permutations(range(4), 2):
        chance = shares[first] * shares[second] / (1 - shares[first])
        assert said[first, second] == pytest.approx(chance, rel=1e-4)
        assert counts[first, second] / draws == pytest.approx(chance, abs=0.01)


def test_the_generators_gradient_is_that_of_the_expected_change():
    """With the same scores for every clip, that expectation is a sum over four frames."""

    class SameScores(torch.nn.Linear):
        def forward(self, clips):
            return self.bias.expand(len(clips), -1)

    torch.manual_seed(0)
    engine = make_engine(TINY, *NO_JITTER)
    task, model, generator = engine.task, engine.nets["model"].eval(), SameScores(1, 4)
    clip = task.augmented_views(make_batch())[0][0][:1]
    gains = torch.tensor([0.1, 0.4, 0.2, 0.9])

    def embed(pathways):
        is_flat = (pathways[0].amax((1, 3, 4)) == pathways[0].amin((1, 3, 4))).float()
        return SimpleNamespace(embeddings=(is_flat @ gains)[None, :, None])

    model.forward = embed
    nets = {"model": model, "generator": generator}
    task._train_generator(nets, clip.expand(4000, -1, -1, -1, -1), OnlyOneLoss("generator"))
    [expected] = torch.autograd.grad(-100 * (-generator.bias).softmax(0) @ gains, generator.bias)
    torch.testing.assert_close(generator.bias.grad, expected, rtol=0, atol=0.8)
    assert expected.abs().max() > 5


def test_the_released_gradient_is_the_surrogate():
    released = ("VIDEOMOCO.GENERATOR_GRADIENT", "surrogate")
    engine, batch = make_engine(TINY, *NO_JITTER, *released), make_batch()
    task, (model, generator) = engine.task, engine.nets.values()
    clips = task.augmented_views(batch)[0][0]
    scores = generator(clips).softmax(1)
    dropped = clips.clone()
    for clip, time in zip(dropped, scores.argmin(1), strict=True):
        clip[:, time] = clip[:, time].mean()
    dropped.requires_grad_()
    loss = -100 * (model([dropped]).embeddings - model([clips]).embeddings).abs().mean()
    scores.backward(torch.autograd.grad(loss, dropped)[0].sum((1, 3, 4)))
    expected = gradients(generator)

    [out] = engine.forward_backward([batch], clock_at(50))
    torch.testing.assert_close(out.scalars["loss_generator"], loss)
    scale = max(float(gradient.abs().max()) for gradient in expected.values())
    assert scale > 0
    torch.testing.assert_close(gradients(generator), expected, rtol=0, atol=1e-3 * scale)


class OnlyOneLoss:
    """A step that, unlike the engine's, does not confine a backward pass to one network."""

    def __init__(self, net):
        self.net, self.clock = net, clock_at(50)

    def backward(self, loss, net="model"):
        if net == self.net:
            loss.backward()


def test_the_encoders_loss_leaves_no_gradient_in_the_generator():
    engine = make_engine(TINY)
    engine.task.train_step(engine.nets, make_batch(), OnlyOneLoss("model"))
    assert gradients(engine.nets["model"].backbone)
    assert not gradients(engine.nets["generator"])
    assert not gradients(engine.nets["model"].backbone_hist)


def test_the_generators_loss_leaves_no_trace_in_the_encoder():
    encoders = []
    for weight in (0, 100):
        engine = make_engine(TINY, "VIDEOMOCO.GENERATOR_WEIGHT", weight)
        engine.forward_backward([make_batch()], clock_at(50))
        model = engine.nets["model"]
        encoders.append((gradients(model), model.state_dict()))
        assert any(g.any() for g in gradients(engine.nets["generator"]).values()) == bool(weight)
        assert model.backbone.s1.pathway0_stem.bn.num_batches_tracked == 1
    torch.testing.assert_close(*encoders, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("step", "frozen", "learning"),
    [(4, None, ["model"]), (5, None, ["model", "generator"]), (5, "model", ["generator"])],
)
def test_who_learns(step, frozen, learning):
    options = (f"SOLVER.NETS.{frozen}.FREEZE", [["*", -1]]) if frozen else ()
    engine = make_engine(TINY, *options)
    engine.forward_backward([make_batch()], clock_at(step))
    assert [name for name, net in engine.nets.items() if gradients(net)] == learning


@pytest.mark.parametrize("unit", ["step", "key"])
def test_the_loss_fades_each_key_by_its_age(unit):
    options = ("VIDEOMOCO.AGE_UNIT", unit, "CONTRASTIVE.QUEUE_LEN", 14, *NO_JITTER)
    # Without batch statistics, the encoders can be asked again for what they gave.
    engine = make_engine(TINY, *options, "MODEL.FROZEN_BN", True, "CONTRASTIVE.T", 0.2)
    task, model = engine.task, engine.nets["model"]
    history = []
    for step in range(4):
        batch = make_batch(seed=step)
        query, key = task.augmented_views(batch)[0]
        [out] = engine.forward_backward([batch], clock_at(step))
        history += [(step, row) for row in model.keys([key])]
    queue = [
        (3 - step if unit == "step" else newer + 1, row)
        for newer, (step, row) in enumerate(reversed(history[-20:-6]))
    ]
    terms = []
    for q, (_, k) in zip(model([query]).embeddings[0].detach(), history[-6:], strict=True):
        own = math.exp(q @ k / 0.2)
        others = sum(math.exp(0.9**age * (q @ old) / 0.2) for age, old in queue)
        terms.append(-math.log(own / (own + others)))
    assert float(out.scalars["loss"]) == pytest.approx(sum(terms) / 6, rel=1e-4)


def test_each_network_starts_from_a_file_of_its_own(tmp_path):
    short = (*QUIET, "SOLVER.MAX_EPOCH", 1, "TRAIN.MAX_SAMPLES", 12, "TEST.ENABLE", False)
    short += ("DATA.PATH_TO_DATA_DIR", tmp_path, "DRIFTING_PATTERNS.NUM_TRAIN", 12)
    run_here(TINY, tmp_path / "first", *short)
    [trained] = records(tmp_path / "first", "train_epoch")
    assert trained["loss"] > 0 > trained["loss_generator"]
    first, [path] = newest(tmp_path / "first", "ssl"), tmp_path.glob("first/checkpoints/*")
    assert all(state["state"] for state in first["resume"]["optimizers"].values())

    def same_as_first(key):
        options = (key, path, "SOLVER.BASE_LR", 0, "RNG_SEED", 2)
        run_here(TINY, tmp_path / key, *short, *options)
        weights = [
            (
                state["model_state"]["backbone.s1.pathway0_stem.conv.weight"],
                state["resume"]["nets"]["generator"]["score.weight"],
            )
            for state in (first, newest(tmp_path / key, "ssl"))
        ]
        return list(map(torch.equal, *weights))

    assert same_as_first("TRAIN.CHECKPOINT_FILE_PATH") == [True, False]
    assert same_as_first("VIDEOMOCO.GENERATOR_FILE_PATH") == [False, True]


def test_a_generator_file_without_one_is_refused(tmp_path):
    torch.save({"format_version": 1, "model_state": {}}, tmp_path / "best.pyth")
    task = build_task(load_config(TINY, ["VIDEOMOCO.GENERATOR_FILE_PATH", tmp_path / "best.pyth"]))
    with pytest.raises(UserError, match="holds no generator"):
        task.load_pretrained(task.build_nets())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("VIDEOMOCO.DROP_SHARE", 0.05), "must drop some"),
        (("SOLVER.ACCUM_STEPS", 6), "needs two at once"),
        (("VIDEOMOCO.GENERATOR_GRADIENT", "exact"), "reinforce"),
        (("VIDEOMOCO.DECAY", 0), "above 0"),
        (("CONTRASTIVE.TYPE", "simclr"), "CONTRASTIVE.TYPE moco"),
        (("DATA.TRAIN_CROP_NUM_TEMPORAL", 2), "one query and one key"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(TINY, overrides)


def test_a_subclass_gets_the_checks_of_its_parent(tmp_path):
    plugin = tmp_path / "moco_subclass.py"
    plugin.write_text(
        "from slowvid.projects.videomoco.task import VideoMoCo\n"
        "from slowvid.tasks import TASK_REGISTRY\n"
        "@TASK_REGISTRY.register()\n"
        "class RenamedVideoMoCo(VideoMoCo): ...\n"
    )
    projects = ["slowvid.projects.videomoco", str(plugin)]
    overrides = ["PROJECTS", projects, "TASK_NAME", "RenamedVideoMoCo"]
    with pytest.raises(UserError, match="must drop some"):
        load_config(TINY, [*overrides, "VIDEOMOCO.DROP_SHARE", 0.05])


def test_mixup_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"MIXUP\.ENABLE has no effect in .* VideoMoCo"):
        run_here(TINY, tmp_path, *QUIET, "MIXUP.ENABLE", True)


@pytest.mark.slow
def test_the_full_recipes_pretrain_and_then_finetune_on_ucf101s_layout(tmp_path):
    from tests.datasets.videos import moving_frames, write_video

    names = [f"{kind}/v_{kind}_{n}.mp4" for kind in ("Dive", "Row") for n in range(3)]
    for seed, name in enumerate(names):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        write_video(tmp_path / "data" / name, moving_frames(8, seed=seed))
    (tmp_path / "anno").mkdir()
    (tmp_path / "anno/classInd.txt").write_text("1 Dive\n2 Row\n")
    (tmp_path / "anno/trainlist01.txt").write_text("".join(f"{n} 1\n" for n in names[1:-1]))
    (tmp_path / "anno/testlist01.txt").write_text(f"{names[0]}\n{names[-1]}\n")
    toy = (*QUIET, "NUM_GPUS", 0, "DATA_LOADER.NUM_WORKERS", 0, "MODEL.NUM_CLASSES", 2)
    toy += ("DATA.NUM_FRAMES", 4, "DATA.TRAIN_CROP_SIZE", 16, "DATA.TEST_CROP_SIZE", 16)
    toy += ("TRAIN.BATCH_SIZE", 4, "TRAIN.MAX_SAMPLES", 4, "SOLVER.MAX_EPOCH", 1)
    toy += ("DATA.PATH_TO_DATA_DIR", tmp_path, "TEST.NUM_ENSEMBLE_VIEWS", 2)
    pretraining = ("DATA.TRAIN_LIST", "anno/trainlist01.txt", "DATA.PATH_PREFIX", "data")
    pretraining += ("TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False, "CONTRASTIVE.QUEUE_LEN", 8)
    # Batch norm over two clips of one pixel gives huge gradients.
    pretraining += ("VIDEOMOCO.ENCODER_ONLY_EPOCHS", 0, "SOLVER.CLIP_GRAD_L2NORM", 1)
    run_here(CONFIGS / "kinetics_v2.yaml", tmp_path / "out", *toy, *pretraining)
    run_here(CONFIGS / "finetune_ucf101.yaml", tmp_path / "out", *toy)
    name = "layer4.1.conv2.1.running_mean"
    before = newest(tmp_path / "out", "ssl")["model_state"][f"backbone.{name}"]
    assert before.any() and newest(tmp_path / "out", "ssl_eval_ucf")["model_state"][name].equal(
        before
    )
    assert records(tmp_path / "out", "test_final")[-1]["num_videos"] == 2
