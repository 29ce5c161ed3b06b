"""Published weights, where they can be downloaded, against their publishers' own code."""

import subprocess
import sys

import pytest
import torch
from PIL import Image

from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.models.pretrained.support import AS_PUBLISHED, middles
from tests.models.pretrained.tiny_models import features_of, pixels_of, timm_pixels
from tests.support import ENV, free_port

XCLIP, DINOV2 = "microsoft/xclip-base-patch32", "facebook/dinov2-small"


def predictor(name, *overrides):
    try:
        return Predictor(name, overrides=["TEST.DTYPE", "float32", *AS_PUBLISHED, *overrides])
    except UserError as error:
        if "cannot be reached" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(params=["hockey/fight/001.mp4", "videos/kinetics_*.mp4"])
def real_video(shared, request):
    return sorted((shared / "data").glob(request.param))[0]


@pytest.mark.parametrize(
    ("family", "name", "frames"),
    [
        pytest.param("dinov2", DINOV2, 2, marks=pytest.mark.slow),
        pytest.param("timm", "timm/resnet18.a1_in1k", 2, marks=pytest.mark.slow),
        pytest.param("xclip", XCLIP, 8, marks=pytest.mark.slow),
        pytest.param("siglip", "google/siglip-base-patch16-224", 2, marks=pytest.mark.long),
        pytest.param("vjepa2", "facebook/vjepa2-vitl-fpc64-256", 4, marks=pytest.mark.long),
    ],
)
def test_features(real_video, family, name, frames):
    import timm
    import transformers

    ours, pictures = predictor(name, "DATA.NUM_FRAMES", frames), middles(real_video, frames)
    if family == "timm":
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        pixels = timm_pixels(model, pictures)
    else:
        model = transformers.AutoModel.from_pretrained(name)
        kind = transformers.AutoVideoProcessor if family == "vjepa2" else None
        pixels = pixels_of(
            (kind or transformers.AutoImageProcessor).from_pretrained(name), pictures
        )
    cosine = torch.cosine_similarity(ours.features(real_video), features_of(family, model, pixels))
    print(f"{name}: {cosine.item():.6f}")
    assert cosine > 0.999


@pytest.mark.slow
def test_zero_shot_scores_are_xclips(real_video):
    from transformers import XCLIPModel, XCLIPProcessor

    sentences = ["a fight", "ice hockey", "a person cooking"]
    ours = predictor(XCLIP, "MODEL.HEAD", "text", "MODEL.CLASS_NAMES", sentences)
    inputs = XCLIPProcessor.from_pretrained(XCLIP)(
        text=sentences, videos=list(middles(real_video, 8)), return_tensors="pt", padding=True
    )
    with torch.no_grad():
        expected = XCLIPModel.from_pretrained(XCLIP)(**inputs).logits_per_video.softmax(1)[0]
    torch.testing.assert_close(ours.scores(real_video), expected, rtol=0, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["google/siglip2-base-patch16-224", "google/siglip-base-patch16-224"]
)
def test_zero_shot_scores_are_those_of_siglips_pipeline(shared, name):
    import transformers

    video = shared / "data/hockey/fight/001.mp4"
    sentences = ["Ice Hockey players", "A photo of a fight, on ice", "a person cooking"]
    keys = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", sentences, "DATA.NUM_FRAMES", 1]
    ours = predictor(name, *keys, "MODEL.HEAD_ACT", "none").scores(video)

    # The pipeline leaves it to its caller to give SigLIP 2 the lower case that it was trained on.
    lowered = [sentence.lower() for sentence in sentences]
    pipeline = transformers.pipeline("zero-shot-image-classification", name, device="cpu")
    [frame] = middles(video, 1)
    results = pipeline(Image.fromarray(frame), candidate_labels=lowered, hypothesis_template="{}")
    by_label = {result["label"]: result["score"] for result in results}
    theirs = torch.tensor([by_label[sentence] for sentence in lowered], dtype=torch.float64)

    print(f"{name}: {ours.sigmoid().tolist()} against {theirs.tolist()}")
    print(f"The logits differ by at most {(ours - theirs.logit()).abs().max():.1e}.")
    torch.testing.assert_close(ours.double(), theirs.logit(), rtol=0, atol=1e-3)
    assert theirs.max() > 100 * theirs[-1]


@pytest.mark.slow
def test_without_a_network_a_cached_model_loads_and_another_is_named(video):
    predictor(DINOV2)
    program = f"""
from slowvid.inference import Predictor
print(Predictor({DINOV2!r}, overrides=["DATA.NUM_FRAMES", 1]).features({str(video)!r}).shape)
Predictor("someone/not-cached")
"""
    env = {**ENV, "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "127.0.0.1"}
    result = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True
    )
    assert "[384]" in result.stdout, result.stderr
    assert "someone/not-cached is not in the Hugging Face cache" in result.stderr
