"""A published VideoMAE is pre-trained further, and the result serves as a backbone."""

import pytest
import torch

from slowvid.config import load_config
from slowvid.inference import Predictor
from slowvid.models.spec import with_model_input
from slowvid.tasks import Masked
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import newest
from tests.models.pretrained import tiny_models
from tests.models.pretrained.conftest import data, tiny, video  # noqa: F401
from tests.models.pretrained.support import AS_PUBLISHED, FROZEN, FULL, LORA, middles, run
from tests.support import records, run_here
from tests.tasks.masked.published import RECIPE, publish
from tests.tasks.masked.support import step_with_mask

pytestmark = pytest.mark.slow
SMALL = ("TRAIN.BATCH_SIZE", 4, "TRAIN.MIXED_PRECISION", False, "DATA_LOADER.NUM_WORKERS", 0)


@pytest.fixture(scope="module")
def continued(tmp_path_factory):
    """Return the run's folder, and `transformers`' model with its weights, and the processor."""
    folder = tmp_path_factory.mktemp("continued")
    model, processor = publish(folder / "published")
    for number in range(8):
        write_video(folder / f"footage/{number}.mp4", moving_frames(8, seed=100 + number))
    keys = ["MODEL.BACKBONE", f"{folder}/published", "DATA.PATH_TO_DATA_DIR", f"{folder}/footage"]
    keys += [*SMALL, "DATA.SAMPLING_RATE", 1, "SOLVER.BASE_LR", 0.01, "SOLVER.MAX_EPOCH", 4]
    run_here(RECIPE, folder / "run", *keys, "MODEL.ACT_CHECKPOINT", True)
    state = newest(folder / "run")["model_state"]
    state = {key.removeprefix("backbone.network."): it for key, it in state.items()}
    assert not any(torch.equal(it, state[key]) for key, it in model.state_dict().items())
    model.load_state_dict(state)
    return folder / "run", model, processor


@pytest.mark.parametrize("standardised", [True, False])
def test_prediction_and_loss_are_those_of_transformers(tmp_path, standardised):
    model, _ = publish(tmp_path, norm_pix_loss=standardised)
    task = Masked(with_model_input(load_config(RECIPE, ["MODEL.BACKBONE", str(tmp_path)])))
    net = task.build_nets()["model"]
    frames, hidden = torch.randint(256, (2, 4, 32, 32, 3)).byte(), task.masks(net.target, [1, 2])
    guess, out = step_with_mask(task.cfg, net, frames, hidden)
    expected = model(task.pipeline.normalize(frames).transpose(1, 2), hidden.flatten(1))
    torch.testing.assert_close(guess.prediction[hidden.flatten(1)], expected.logits.flatten(0, 1))
    torch.testing.assert_close(out.scalars["loss"], expected.loss)
    out.scalars["loss"].backward()
    assert [key for key, it in net.named_parameters() if it.grad is None] == []


def test_it_learns_and_draws(continued):
    losses = [it["loss"] for it in records(continued[0], "train_epoch")]
    assert losses[-1] < 0.9 * losses[0]
    assert len(list(continued[0].glob("visuals/*.png"))) == 4


@pytest.mark.parametrize("recipe", [FROZEN, LORA, FULL], ids=["frozen", "lora", "full"])
def test_the_result_is_a_backbone(recipe, continued, data, video, tmp_path):  # noqa: F811
    folder, model, processor = continued
    pixels = tiny_models.pixels_of(processor, middles(video, tiny_models.FRAMES))
    with torch.no_grad():
        expected = model.videomae(pixels).last_hidden_state.mean(1)[0]

    def distance(run):
        features = Predictor(run, overrides=AS_PUBLISHED).features(video)
        return float((features - expected).norm() / expected.norm())

    still = ("SOLVER.BASE_LR", 0, "SOLVER.WARMUP_START_LR", 0, "SOLVER.MAX_EPOCH", 1)
    assert distance(run(recipe, tmp_path / "still", folder, data, *still)) < 0.01
    if recipe != FROZEN:
        rate = ("SOLVER.BASE_LR", 0.02, "SOLVER.MAX_EPOCH", 2)
        assert distance(run(recipe, tmp_path / "tuned", folder, data, *rate)) > 0.05
        saved = newest(tmp_path / "tuned")["model_state"]
        of_backbone = [key for key in saved if key.startswith("backbone.")]
        assert {"lora" in key for key in of_backbone} == {recipe == LORA}
        assert not any("decoder" in key for key in saved)


def test_what_has_no_decoder_is_refused(continued, tiny):  # noqa: F811
    for backbone in (tiny("videomae").folder, str(continued[0])):
        cfg = with_model_input(load_config(RECIPE, ["MODEL.BACKBONE", backbone]))
        with pytest.raises(UserError, match="needs a published VideoMAE with its decoder"):
            Masked(cfg).build_nets()
