"""The commands and Python of the pages that a new user follows, in their order and as written.

Training is cut to one short epoch, and the published models are local folders of tiny random ones.
"""

import pytest
import safetensors.torch
import torchvision

from slowvid.cli import main
from tests.datasets.videos import moving_frames, write_video
from tests.docs.pages import PAGES, blocks, slowvid_commands
from tests.engine.runs import TINY, table
from tests.models.pretrained import tiny_models
from tests.support import ROOT

FOLLOWED = (
    *("fine_tuning", "inference", "events", "reports", "data", "config", "training", "videos"),
    *("performance", "models", "backbones", "scores"),
)
SHORT = ("SOLVER.MAX_EPOCH", "1", "SOLVER.WARMUP_EPOCHS", "0", "TEST.NUM_ENSEMBLE_VIEWS", "1")


def prepare_folder(folder):
    for number in range(20):
        path = folder / "videos" / ("fight", "play")[number % 2] / f"{number:03}.mp4"
        write_video(path, moving_frames(12, seed=number))
    write_video(folder / "new.mp4", moving_frames(20))
    write_video(folder / "long.mp4", moving_frames(120))
    own = "TRAIN.DATASET: kinetics\nDATA.PATH_TO_DATA_DIR: videos\nOUTPUT_DIR: runs/default\n"
    (folder / "my.yaml").write_text(f"_BASE_: {TINY}\n{own}")
    (weights := folder / "timm/resnet18.a1_in1k").mkdir(parents=True)
    state = torchvision.models.resnet18().state_dict()
    safetensors.torch.save_file(state, weights / "model.safetensors")
    tiny_models.save("xclip", folder / "microsoft/xclip-base-patch32")
    tiny_models.save("dinov2", folder / "facebook/dinov2-small")


@pytest.mark.slow
def test_a_new_users_way_through_the_manual(tmp_path, monkeypatch):
    prepare_folder(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    done = set()
    for page in [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in FOLLOWED)]:
        for language, text in blocks(page):
            if language == "python" and not text.startswith("# "):
                exec(text, {})
            for words in slowvid_commands(text) if language == "sh" else ():
                # Recipes for Kinetics need its videos and GPUs. test_pages.py loads them.
                if "configs/Kinetics" not in " ".join(words) and tuple(words) not in done:
                    main([*words, *SHORT] if words[0] in ("run", "crossval") else words)
                    done.add(tuple(words))

    for file in (
        "runs/mine/report.html",
        "comparison.html",
        "model.onnx",
        "model.pt2",
        "soup.pyth",
        "labelled.mp4",
    ):
        assert (tmp_path / file).stat().st_size > 1000
    assert table("found.csv")[-1]["end"] == "4.0"
    assert len(table("scores.csv")) == len(table("features/features.csv")) == 20
    assert [row["end"] for row in table("timeline.csv")] == ["2.0", "3.0", "4.0"]
    scripts = (text for page in PAGES for language, text in blocks(page) if language == "sh")
    others = {tuple(w) for text in scripts for w in slowvid_commands(text) if w[0] != "run"}
    assert {
        it for it in others if "s3://" not in it[1]
    } <= done  # tests/utils/stores runs the rest.
