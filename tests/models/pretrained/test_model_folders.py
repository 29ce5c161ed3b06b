"""Model folders as users have them: their processors' settings, and their class names."""

import json
import shutil

import pytest
import torch

from slowvid.inference import Predictor
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from tests.models.pretrained.support import AS_PUBLISHED, LORA, middles, run
from tests.models.pretrained.tiny_models import FRAMES, SIZE, pixels_of

SIZES = {"size": {"shortest_edge": SIZE}, "crop_size": SIZE}


@pytest.fixture
def copy_of(tiny, tmp_path):
    def copy(name, **config_changes):
        folder = shutil.copytree(tiny(name).folder, tmp_path / name)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | config_changes))
        return folder

    return copy


def black_and_white(folder, *overrides):
    """Return what the network gets for these two colours."""
    frames = torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1, 1).expand(2, 1, 1, 1, 3)
    normalised = load_trained(str(folder), overrides=overrides).pipeline.normalize(frames)
    return normalised[:, 0].flatten().tolist()


def test_vivit_gets_the_pixel_range_that_it_was_trained_on(copy_of):
    import transformers

    transformers.VivitImageProcessor(**SIZES).save_pretrained(folder := copy_of("vivit"))
    assert black_and_white(folder) == pytest.approx([-1, 1])
    as_the_processor = ["DATA.MEAN", [0.75], "DATA.STD", [0.25]]
    assert black_and_white(folder, *as_the_processor) == pytest.approx([-3, 1])


@pytest.mark.slow
def test_a_run_resumes_with_the_pixel_range_that_it_began_with(copy_of, data, tmp_path):
    import transformers

    transformers.VivitImageProcessor(**SIZES).save_pretrained(backbone := copy_of("vivit"))
    earlier_default = ["DATA.MEAN", [0.75] * 3, "DATA.STD", [0.25] * 3]
    run(LORA, tmp_path / "run", backbone, data, "SOLVER.MAX_EPOCH", 1, *earlier_default)
    run(LORA, tmp_path / "run", backbone, data, "SOLVER.MAX_EPOCH", 2)
    assert black_and_white(tmp_path / "run") == pytest.approx([-3, 1])


@pytest.mark.parametrize(
    "settings",
    [
        {"offset": False, "rescale_factor": 1 / 255, "do_normalize": False},
        {"offset": False, "rescale_factor": 1 / 255},
        {"offset": False, "do_rescale": False, "image_mean": 100.0, "image_std": 50.0},
        {"do_normalize": False},
    ],
)
def test_vivit_follows_a_processors_own_settings(copy_of, video, settings):
    import transformers

    processor = transformers.VivitImageProcessor(**SIZES, **settings)
    processor.save_pretrained(folder := copy_of("vivit"))
    frames = middles(video, 2)
    frames[0], frames[1] = 0, 255
    expected = pixels_of(processor, frames)[0, :, 0, 0, 0]
    assert black_and_white(folder) == pytest.approx(expected.tolist(), abs=1e-5)


def test_a_folder_without_its_processor_works_once_the_named_file_is_copied(tiny, copy_of, video):
    folder = copy_of("videomae")
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(UserError, match=r"without its processor.*Copy preprocessor_config\.json"):
        Predictor(folder)
    shutil.copy(f"{tiny('videomae').folder}/preprocessor_config.json", folder)
    expected = Predictor(tiny("videomae").folder).scores(video)
    torch.testing.assert_close(Predictor(folder).scores(video), expected)


def test_a_processor_of_another_size_is_refused(copy_of):
    import transformers

    transformers.VideoMAEImageProcessor().save_pretrained(folder := copy_of("videomae"))
    with pytest.raises(UserError, match=r"frames of 224 x 224 pixels, but .* for 32 x 32"):
        Predictor(folder)


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("videomae", {"id2label": {"2": "c", "0": "a", "1": "b"}}, "abc"),
        ("videomae", {"id2label": {n: f"LABEL_{n}" for n in range(3)}}, "012"),
        (
            "videomae",
            {"id2label": {n: f"LABEL_{n}" for n in range(3)}, "label2id": {"c": 2, "a": 0, "b": 1}},
            "abc",
        ),
        ("timm", {"label_names": {"2": "c", "0": "a", "1": "b"}}, "abc"),
        ("timm", {"label_names": {"c": 2, "a": 0, "b": 1}}, "abc"),
        ("timm", {"label_names": {"2": "c", "0": "a"}}, "a1c"),
    ],
)
def test_class_names_follow_their_label_numbers(copy_of, name, changes, expected):
    assert Predictor(copy_of(name, **changes)).class_names == list(expected)


def test_names_for_labels_that_the_classifier_lacks_are_refused(copy_of):
    with pytest.raises(UserError, match="names a class 3, but its labels run from 0 to 2"):
        Predictor(copy_of("videomae", id2label={1: "a", 2: "b", 3: "c"}))


def test_classes_in_another_order_keep_their_scores(tiny, video):
    folder = tiny("videomae").folder
    reordered = Predictor(folder, overrides=["MODEL.CLASS_NAMES", ["sit", "walk", "run"]])
    torch.testing.assert_close(reordered.scores(video), Predictor(folder).scores(video)[[2, 0, 1]])


def test_unnamed_classes_can_be_named(tiny, copy_of, video, tmp_path):
    folder = copy_of("vivit", id2label={label: f"LABEL_{label}" for label in range(3)})
    (tmp_path / "classes.txt").write_text("zebra\nant\nmoth\n")
    class_file = ["DATA.CLASS_FILE", str(tmp_path / "classes.txt")]
    named = Predictor(folder, overrides=[*class_file, *AS_PUBLISHED])
    assert named.class_names == ["zebra", "ant", "moth"]
    expected = tiny("vivit").model(tiny("vivit").pixels(middles(video, FRAMES))).logits.softmax(1)
    torch.testing.assert_close(named.scores(video), expected[0], rtol=0, atol=0.01)
    with pytest.raises(UserError, match="3 classes without names, but 2 names were given"):
        Predictor(folder, overrides=["MODEL.CLASS_NAMES", ["a", "b"]])
