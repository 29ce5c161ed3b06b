"""Each family against its publisher's own processor and model."""

import copy
import json
import shutil

import pytest
import safetensors.torch
import torch

from slowvid.config import default_config
from slowvid.datasets.decoder import open_video
from slowvid.inference import Predictor
from slowvid.models import build_model
from slowvid.models.pretrained.lora import merge_adapters
from slowvid.models.spec import with_model_input
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from tests.models.pretrained.support import AS_PUBLISHED, middles
from tests.models.pretrained.tiny_models import FRAMES, NAMES, SIZE, features_of

CLIPS = torch.randn(2, FRAMES, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0))
FEW_FRAMES = ["DATA.NUM_FRAMES", FRAMES]


def tuned(folder, *overrides):
    keys = ["MODEL.BACKBONE", str(folder), "MODEL.NUM_CLASSES", 2, "MODEL.DROPOUT_RATE", 0.0]
    torch.manual_seed(0)
    return build_model(with_model_input(default_config([*keys, *FEW_FRAMES, *overrides])))


@pytest.mark.parametrize("name", NAMES)
def test_features_are_the_publishers(tiny, video, name):
    theirs, overrides = tiny(name), [*FEW_FRAMES, *AS_PUBLISHED]
    trained = load_trained(theirs.folder, overrides=overrides)
    ours = trained.net.features([CLIPS.transpose(1, 2)])
    torch.testing.assert_close(ours, features_of(name, theirs.model, CLIPS), rtol=0, atol=1e-4)

    # From the file, the input is theirs to the rounding of a resized pixel.
    pixels = theirs.pixels(middles(video, FRAMES))
    views = trained.views(open_video(video))
    level = 1 / (255 * min(trained.cfg.DATA.STD))
    assert (trained.pipeline.normalize(views).transpose(1, 2) - pixels).abs().max() < 2.1 * level
    features = Predictor(theirs.folder, overrides=overrides).features(video)
    assert torch.cosine_similarity(features, features_of(name, theirs.model, pixels)) > 0.9999


@pytest.mark.parametrize("name", ["videomae", "timesformer", "vivit"])
def test_a_published_classifier_gives_its_own_classes(tiny, video, name):
    theirs, ours = tiny(name), Predictor(tiny(name).folder, overrides=AS_PUBLISHED)
    expected = theirs.model(theirs.pixels(middles(video, FRAMES))).logits.softmax(1)[0]
    assert ours.class_names == ["walk", "run", "sit"]
    torch.testing.assert_close(ours.scores(video), expected, rtol=0, atol=0.01)


@pytest.mark.parametrize("name", ["xclip", "clip", "siglip"])
def test_zero_shot_scores_are_the_publishers(tiny, name):
    import transformers

    theirs, sentences = tiny(name), ["a fight", "ice hockey", "cats"]
    padding = {"padding": "max_length", "max_length": 64} if name == "siglip" else {"padding": True}
    tokenizer = transformers.AutoTokenizer.from_pretrained(theirs.folder)
    tokens = tokenizer(sentences, return_tensors="pt", **padding)
    clips = CLIPS if name == "xclip" else CLIPS[:, :1]
    out = theirs.model(**tokens, pixel_values=clips if name == "xclip" else clips[:, 0])
    keys = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", sentences]
    ours = load_trained(theirs.folder, overrides=keys).net([clips.transpose(1, 2)])
    torch.testing.assert_close(ours, out.logits_per_text.T.softmax(1), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_adapters_learn_and_merge(tiny, name):
    net, clips = tuned(tiny(name).folder, "MODEL.TUNING", "lora"), [CLIPS.transpose(1, 2)]
    assert all("lora_" in key or key.startswith("head.") for key in net.state_dict())
    before = net.eval().features(clips)
    net.train()(clips)[:, 0].sum().backward()
    for key, parameter in net.named_parameters():
        if "lora_B" in key and parameter.grad is not None:
            parameter.data -= 0.1 * parameter.grad.sign()
    adapted = net.eval().features(clips)
    merge_adapters(net)
    assert not any("lora" in key for key, _ in net.named_parameters())
    assert not torch.allclose(adapted, before, atol=1e-3)
    torch.testing.assert_close(net.features(clips), adapted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_recomputing_keeps_the_gradients_and_saves_memory(tiny, name):
    def step(recompute):
        net, kept = tuned(tiny(name).folder, "MODEL.ACT_CHECKPOINT", recompute).train(), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            loss = net([CLIPS.transpose(1, 2)])[:, 0].sum()
        loss.backward()
        return net, {k: p.grad for k, p in net.named_parameters() if p.grad is not None}, len(kept)

    (net, plain, many), (recomputing, recomputed, few) = step(False), step(True)
    torch.testing.assert_close(recomputed, plain)
    assert few < many / 2
    copy.deepcopy(recomputing)  # As a weight average and FSDP do.
    depths = {net.layer_id(key) for key in plain}
    assert depths == set(range(net.num_layers + 2)) and net.num_layers >= 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["DATA.NUM_FRAMES", 8], "DATA.NUM_FRAMES is 8, but .* takes only 4"),
        (["DATA.TRAIN_CROP_SIZE", 64], "DATA.TRAIN_CROP_SIZE is 64"),
        (["MODEL.LORA.RANK", 4], "MODEL.LORA.RANK has no effect"),
        (["MODEL.TUNING", "lora", "MODEL.LORA.TARGETS", ["qq"]], "no layer is named qq.*q_proj"),
        (["MODEL.MODEL_NAME", "X3D"], "MODEL.BACKBONE goes with"),
        (["MODEL.HEAD", "text"], "TRAIN.ENABLE False"),
        (["MODEL.BACKBONE_REVISION", "0123"], "is not the backbone"),
        (["MODEL.BACKBONE", "/no/such/folder"], "there is no /no/such/folder"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tiny, overrides, message):
    with pytest.raises(UserError, match=message):
        tuned(tiny("xclip").folder, *overrides)


@pytest.mark.parametrize("name", ["dinov2", "timm"])
def test_a_file_that_lacks_weights_is_refused(tiny, tmp_path, name):
    path = shutil.copytree(tiny(name).folder, tmp_path / "model") / "model.safetensors"
    weights = safetensors.torch.load_file(path)
    weights.pop(next(key for key in sorted(weights) if key.endswith(".weight")))
    safetensors.torch.save_file(weights, path)
    with pytest.raises(UserError, match=r"lacks weights|Missing key"):
        tuned(path.parent)


def test_a_models_own_code_is_never_run(tiny, tmp_path):
    folder = shutil.copytree(tiny("dinov2").folder, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    code = dict.fromkeys(("AutoConfig", "AutoModel", "AutoImageProcessor"), "own.Thing")
    for name in ("config.json", "preprocessor_config.json"):
        more = {"auto_map": code, "_attn_implementation_internal": "someone/kernel"}
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | more))
    assert tuned(folder).backbone.config._attn_implementation == "sdpa"
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": code}))
    with pytest.raises(UserError, match="own code is never run"):
        tuned(folder)
    assert not (tmp_path / "ran").exists()
