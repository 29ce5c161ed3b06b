"""Folders that PEFT saved, against PEFT's own unmerged model."""

import json
import shutil

import pytest
import torch

from slowvid.inference import Predictor
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from tests.models.pretrained.support import LORA, assert_same_scores, run, scores_of
from tests.models.pretrained.tiny_models import FRAMES, SIZE

CLIPS = torch.randn(2, FRAMES, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0))


def save_adapter(model, folder, **options):
    """Return the adapted model, with its adapters moved away from where they start."""
    import peft

    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, target_modules="all-linear", **options)
    adapted = peft.get_peft_model(model, config).eval()
    for parameter in adapted.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
    adapted.save_pretrained(folder)
    return adapted


def save_with_new_classifier(base, folder, class_names):
    import transformers

    model = transformers.AutoModelForVideoClassification.from_pretrained(
        base, id2label=dict(enumerate(class_names)), ignore_mismatched_sizes=True, use_kernels=False
    )
    return save_adapter(model, folder, modules_to_save=["classifier"])


def change_settings(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(("name", "class_names"), [("videomae", "ab"), ("vivit", "abc")])
def test_an_adapter_with_a_new_classifier_scores_as_in_peft(tiny, tmp_path, name, class_names):
    theirs = save_with_new_classifier(tiny(name).folder, tmp_path / "adapter", class_names)
    ours = load_trained(str(tmp_path / "adapter"))
    expected = theirs(pixel_values=CLIPS).logits.softmax(1)
    torch.testing.assert_close(ours.net([CLIPS.transpose(1, 2)]), expected, rtol=0, atol=1e-5)
    # The base model's names are those of the classifier that was replaced.
    assert ours.class_names == [str(label) for label in range(len(class_names))]

    named = shutil.copytree(tmp_path / "adapter", tmp_path / "named")
    theirs.config.save_pretrained(named)
    assert load_trained(str(named)).class_names == list(class_names)


def test_an_adapter_of_an_encoder_gives_the_features_of_peft(tiny, tmp_path):
    import transformers

    encoder = transformers.AutoModel.from_pretrained(tiny("videomae").folder, use_kernels=False)
    expected = save_adapter(encoder, tmp_path)(pixel_values=CLIPS).last_hidden_state.mean(1)
    ours = load_trained(str(tmp_path))
    assert ours.class_names == []
    torch.testing.assert_close(ours.net.features([CLIPS.transpose(1, 2)]), expected)


def test_a_run_on_an_adapter_pins_the_adapter_and_its_base_model(tiny, data, tmp_path):
    base, adapter = shutil.copytree(tiny("videomae").folder, tmp_path / "base"), tmp_path / "lora"
    save_with_new_classifier(base, adapter, "ab")
    folder = run(LORA, tmp_path / "run", adapter, data, "SOLVER.MAX_EPOCH", 1)
    expected, predictor = scores_of(folder), Predictor(folder)
    assert_same_scores({name: predictor.scores(data / name) for name in expected}, expected)

    for changed in (base / "config.json", adapter / "adapter_config.json"):
        original = changed.read_text()
        changed.write_text(original + "\n")
        with pytest.raises(UserError, match=f"{changed.parent} is not the backbone"):
            Predictor(folder)
        changed.write_text(original)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": "/moved/away"}, "Correct base_model_name_or_path"),
        ({"peft_type": "PROMPT_TUNING"}, "other than plain LoRA.*merge_and_unload"),
        ({"megatron_config": {"a": 1}, "megatron_core": "own"}, "other than plain LoRA"),
        ({"target_modules": ["q_proj"]}, "does not fit.*merge_and_unload"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(tiny, tmp_path, changes, message):
    save_with_new_classifier(tiny("vivit").folder, tmp_path, "ab")
    change_settings(tmp_path, **changes)
    with pytest.raises(UserError, match=message):
        load_trained(str(tmp_path))
