from pathlib import Path

from slowvid.config import load_config
from slowvid.datasets import build_dataset
from tests.support import ROOT

TINY = Path(__file__).with_name("tiny_localisation.yaml")
RECIPES = ROOT / "configs/localisation"


def config(folder, *overrides):
    """Of the tiny run, on the user's own videos in `folder`."""
    own = ["TRAIN.DATASET", "events", "DATA.PATH_TO_DATA_DIR", str(folder)]
    own += ["OUTPUT_DIR", str(folder / "run"), "TENSORBOARD.ENABLE", False]
    return load_config(TINY, [*own, "PROBE.CACHE_DIR", str(folder / "cache"), *overrides])


def events_of(cfg, split):
    """Return each video's events, with their classes by name."""
    videos = build_dataset(cfg, split)
    return {
        videos.name(n): [(a, b, videos.class_names[int(label)]) for a, b, label in own.tolist()]
        for n, own in enumerate(videos.events)
    }
