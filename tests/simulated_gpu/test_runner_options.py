"""Everything that runs a trained network follows the dtype, memory format, TF32 and COMPILE.

A user of the runner joins with a function in `USERS`.
"""

import contextlib
import functools
import subprocess
import types
from unittest import mock

import pytest
import torch
from slowvid.projects import action4d, vsr
from slowvid.projects.vsr import enlarge
from slowvid.projects.vsr.modeling.flow import SPyNet

from slowvid.config import default_config, load_config
from slowvid.inference import Predictor
from slowvid.models.spec import with_model_input
from slowvid.report import mistakes
from slowvid.tasks import Localisation, Probe
from slowvid.utils.signals import StopRequest
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import TINY
from tests.inference.support import QUIET, slowvid
from tests.models.pretrained import support as pretrained
from tests.models.pretrained.tiny_models import tiny_detector
from tests.simulated_gpu.support import shallow
from tests.support import ROOT, run_here
from tests.tasks.localisation import support as localisation

pytestmark = pytest.mark.simulated_gpu

SWITCHES = ("TEST.MIXED_PRECISION", "CHANNELS_LAST", "ALLOW_TF32", "COMPILE")


@pytest.fixture(scope="module")
def files(tmp_path_factory, tiny, data):
    folder, backbone = tmp_path_factory.mktemp("runs"), tiny("dinov2").folder
    (videos := folder / "videos").mkdir()
    video = write_video(videos / "a.mkv", moving_frames(40))
    (videos / "events.csv").write_text("video,start,end,label\na.mkv,0.2,0.8,fight")
    events = ["DATA.PATH_TO_DATA_DIR", str(videos), "MODEL.BACKBONE", str(backbone)]
    events += ["PROBE.CACHE_DIR", str(folder / "cache"), "TRAIN.EVAL_PERIOD", 0]
    events += ["SOLVER.MAX_ITER", 1, "SOLVER.WARMUP_ITERS", 0, "TEST.ENABLE", False]
    events += ["LOCALISATION.WIDTH", 16, "LOCALISATION.LEVELS", 2, "TENSORBOARD.ENABLE", False]
    run_here(localisation.RECIPES / "videos.yaml", folder / "localisation", *events)
    configs = {"detection": ROOT / "tests/tasks/tiny_detection.yaml", "classifier": TINY}
    for name, config in configs.items():
        run_here(config, folder / name, *QUIET, *shallow(config))
    return types.SimpleNamespace(
        runs=folder,
        video=video,
        backbone=backbone,
        data=data,
        event_options=events,
        detector=tiny_detector(folder / "detector", ["person"]),
    )


def fill_cache(task, recipe, options, out):
    options = [*options, "NUM_GPUS", 1, "OUTPUT_DIR", str(out), "PROBE.CACHE_DIR", str(out / "c")]
    cfg = with_model_input(load_config(recipe, options))
    task.build_dataset(cfg, "train").fill_cache(torch.device("cuda"), StopRequest())


def probe_cache(files, options, out):
    options = pretrained.options(pretrained.FROZEN, files.backbone, files.data, *options)
    fill_cache(Probe, pretrained.FROZEN, options, out)


def localisation_cache(files, options, out):
    recipe = localisation.RECIPES / "videos.yaml"
    fill_cache(Localisation, recipe, [*files.event_options, *options], out)


def predict_scores(files, options, out):
    slowvid("predict", files.runs / "classifier", files.video, "--opts", *options)


def predict_segments(files, options, out):
    slowvid("predict", files.runs / "localisation", files.video, "--opts", *options)


def predict_actions(files, options, out):
    words = (files.runs / "detection", files.video, "--detector", files.detector, "--stride", 9)
    slowvid("predict", *words, "--opts", "AVA.DETECTION_SCORE_THRESH", 0, *options)


def live_input(files, options, out):
    with subprocess.Popen(["cat", files.video], stdout=subprocess.PIPE) as sender:
        pipe = f"/dev/fd/{sender.stdout.fileno()}"
        slowvid("predict", files.runs / "classifier", pipe, "--window", 1, "--opts", *options)


def pushed_frames(files, options, out):
    stream = Predictor(files.runs / "classifier", overrides=options).stream(30)
    stream.push(moving_frames(1)[0])
    stream.finish()


def extract_and_search(files, options, out):
    words = (files.runs / "classifier", files.video, "--out", out, "--device", "cuda:0")
    slowvid("extract", *words, "--opts", *options)
    slowvid("search", out, files.video, "--opts", *options)


def report(files, options, out):
    with mock.patch.object(mistakes, "grad_cam", wraps=mistakes.grad_cam) as grad_cam:
        slowvid("report", files.runs / "classifier", "--out", f"{out}.html", "--opts", *options)
    assert grad_cam.called


def checkpoint_of(network, options, out):
    """These projects take no `--opts`, so the options are those that the checkpoint records."""
    out.mkdir()
    saved = {"model_state": network.state_dict(), "cfg": default_config(options).dump()}
    torch.save(saved, out / "model.pyth")
    return str(out / "model.pyth")


def enlarge_video(files, options, out):
    checkpoint = checkpoint_of(vsr.BasicVSR(4, 1, 4, SPyNet(levels=2, channels=[4])), options, out)
    video = write_video(out / "a.mkv", moving_frames(2, 16, 16))
    enlarge.main([str(video), str(out / "frames"), "--checkpoint", checkpoint])


def recognise_online(files, options, out):
    checkpoint = checkpoint_of(action4d.Action4D(3, (2, 2), 4), options, out)
    recognizer = action4d.OnlineRecognizer(action4d.load_model(checkpoint).cuda(), window=2)
    assert recognizer.push(torch.ones(3, 4, 4, 4)).shape == (2, 3)


USERS = [
    *(probe_cache, localisation_cache, predict_scores, predict_segments, predict_actions),
    *(live_input, pushed_frames, extract_and_search, report, enlarge_video, recognise_online),
]


@contextlib.contextmanager
def watching_layers():
    """Yield a list that gets the conditions under which each layer runs on the GPU."""
    calls, open_compiled_calls = [], []

    def fake_compile(function, **_):
        @functools.wraps(function)
        def compiled(*args, **kwargs):
            open_compiled_calls.append(function)
            result = function(*args, **kwargs)
            open_compiled_calls.pop()
            return result

        return compiled

    def record(module, inputs):
        weight = getattr(module, "weight", None)
        if weight is not None and weight.is_cuda:
            call = {
                # The simulated GPU computes on the CPU, also under autocast.
                "TEST.MIXED_PRECISION": torch.is_autocast_enabled("cpu"),
                "CHANNELS_LAST": weight.dim() >= 4 and not weight.is_contiguous(),
                "ALLOW_TF32": torch.backends.cudnn.allow_tf32,
                "matmul TF32": torch.backends.cuda.matmul.allow_tf32,
                "COMPILE": bool(open_compiled_calls),
            }
            calls.append(call)

    with (
        mock.patch.object(torch, "compile", fake_compile),
        torch.nn.modules.module.register_module_forward_pre_hook(record),
    ):
        yield calls


def calls_with_switches(user, files, out):
    calls_by_value = {}
    for value in (False, True):
        options = [word for name in SWITCHES for word in (name, value)]
        with watching_layers() as calls_by_value[value]:
            user(files, options, out / str(value))
    return calls_by_value


@pytest.mark.parametrize("user", USERS)
def test_the_options_reach_every_layer(gpu, files, tmp_path, user):
    calls = gpu.call(calls_with_switches, user, files, tmp_path)
    assert calls[False] and calls[True]
    for name in ("TEST.MIXED_PRECISION", "ALLOW_TF32", "matmul TF32", "COMPILE"):
        assert not any(call[name] for call in calls[False]), name
        # Grad-CAM reads activations from inside the network, so that pass is not compiled.
        some_or_all = any if (user, name) == (report, "COMPILE") else all
        assert some_or_all(call[name] for call in calls[True]), name
    # Only some weights are laid out differently in the two memory formats.
    assert not any(call["CHANNELS_LAST"] for call in calls[False])
    assert any(call["CHANNELS_LAST"] for call in calls[True])
