"""Every backbone family and fine-tuning recipe on the simulated GPU.

A family joins by itself with its entry in tests/models/pretrained/tiny_models.py.
"""

import http.server
import shutil
import subprocess
import threading

import numpy as np
import pytest

from tests.models.pretrained import tiny_models
from tests.models.pretrained.support import FROZEN, FULL, LORA, ZERO_SHOT, options
from tests.simulated_gpu.support import MIXED_PRECISION
from tests.support import ROOT, records, run_command
from tests.tasks.masked.published import RECIPE as MASKED
from tests.tasks.masked.published import publish

pytestmark = pytest.mark.simulated_gpu

THREE_STEPS = ("SOLVER.MAX_EPOCH", 1, "TRAIN.BATCH_SIZE", 6, "TRAIN.MAX_SAMPLES", 18)
READ_TEXT = ("xclip", "videoprism_lvt", "clip", "siglip")

#: The recipe, the family, the number of GPUs, and overrides.
RUNS = {
    **{f"lora {family}": (LORA, family, 1, "") for family in tiny_models.NAMES},
    **{f"zero-shot {family}": (ZERO_SHOT, family, 1, "") for family in READ_TEXT},
    "full": (FULL, "dinov2", 2, "TEST.DTYPE bfloat16"),
    "frozen": (FROZEN, "vjepa2", 1, "TEST.DTYPE float16"),
    "frozen with attentive head": (
        FROZEN,
        "xclip",
        2,
        "MODEL.HEAD attentive INPUTS.EXTRA [pose] MODEL.PROMPTS [[dark_room,night]]",
    ),
    "lora under fsdp": (LORA, "videomae", 2, "DIST_STRATEGY fsdp MODEL.ACT_CHECKPOINT True"),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_recipe_runs(gpu, tmp_path, tiny, data, name):
    recipe, family, gpus, overrides = RUNS[name]
    if "[pose]" in overrides:
        data = shutil.copytree(data, tmp_path / "data")
        for video in data.rglob("*.mp4"):
            np.save(video.with_suffix(".pose.npy"), np.random.default_rng(0).random((8, 17, 3)))
    training = () if recipe == ZERO_SHOT else (*THREE_STEPS, "TRAIN.MIXED_PRECISION", True)
    half = () if "TEST.DTYPE" in overrides else ("TEST.MIXED_PRECISION", True)
    overrides = (*training, *half, *overrides.split())
    all_options = options(recipe, tiny(family).folder, data, *overrides)
    printed = gpu.run(recipe, tmp_path / "run", *all_options, gpus=gpus)
    assert "on cuda" in printed and "float16 is not used" not in printed
    assert records(tmp_path / "run", "test_final")


def test_a_published_videomae_is_pretrained_further(gpu, tmp_path, data):
    publish(tmp_path / "published")
    overrides = (*THREE_STEPS, "DATA.SAMPLING_RATE", 1, "SOLVER.WARMUP_EPOCHS", 0.5)
    gpu.run(MASKED, tmp_path / "run", *options(MASKED, tmp_path / "published", data, *overrides))
    assert records(tmp_path / "run", "val_epoch")


@pytest.fixture
def failing_hub():
    """Yield the URL of a Hub on loopback that answers only errors, and the requests that it got."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            requests.append(self.raw_requestline.decode())
            super().parse_request()
            self.send_error(503)
            return False

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def test_a_local_backbone_trains_without_a_request_to_the_hub(
    gpu, tmp_path, tiny, data, failing_hub
):
    url, requests = failing_hub
    environment = gpu.environment | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "hub")}
    environment |= {"HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    environment.pop("USE_HUB_KERNELS", None)
    overrides = options(LORA, tiny("xclip").folder, data, *THREE_STEPS, *MIXED_PRECISION)
    # A new Python, because huggingface_hub reads these variables when it is imported.
    command = run_command(LORA, tmp_path / "run", "NUM_GPUS", 1, *overrides)
    job = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert requests == []
    assert job.returncode == 0, job.stdout + job.stderr
    assert "on cuda" in job.stdout + job.stderr
    assert records(tmp_path / "run", "test_final")
    gpu.assert_clean()
