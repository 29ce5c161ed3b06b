"""The commands and Python of the pages that a new user follows, in their order and as written.

Training is cut to one short epoch, and the published models are local folders of tiny random ones.
"""

import json
import re

import pytest

from slowvid.cli import main
from tests.docs.folder import prepare_folder
from tests.docs.pages import PAGES, blocks, slowvid_commands
from tests.engine.runs import table
from tests.support import ROOT

FOLLOWED = (
    *("fine_tuning", "inference", "events", "reports", "data", "config", "training", "videos"),
    *("performance", "models", "backbones", "scores", "sweeps", "annotations"),
)
SHORT = ("SOLVER.MAX_EPOCH", "1", "SOLVER.WARMUP_EPOCHS", "0", "TEST.NUM_ENSEMBLE_VIEWS", "1")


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
                # These recipes need GPUs or annotated events. test_pages.py loads them.
                can_run = not re.search("configs/(Kinetics|localisation)", " ".join(words))
                if can_run and tuple(words) not in done:
                    main([*words, *SHORT] if words[0] in ("run", "crossval", "sweep") else words)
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
    assert table("corrected.csv")[-1]["end"] == "4.0"
    assert len(table("scores.csv")) == len(table("features/features.csv")) == 20
    assert [row["end"] for row in table("timeline.csv")] == ["2.0", "3.0", "4.0"]
    assert len(json.loads((tmp_path / "tasks.json").read_text())) == 1
    assert "<ALIGNABLE_ANNOTATION" in (tmp_path / "to_correct/new.eaf").read_text()
    pages = [page for page in PAGES if page.stem != "walkthrough"]  # tests/test_wheel.py runs it.
    scripts = (text for page in pages for language, text in blocks(page) if language == "sh")
    others = {tuple(w) for text in scripts for w in slowvid_commands(text) if w[0] != "run"}
    assert {
        it for it in others if "s3://" not in it[1]
    } <= done  # tests/utils/stores runs the rest.
