"""Score two-class runs on their validation videos, as they are and as if filmed in other ways.

For a validation split so easy that every good recipe scores near 1. Each version is seen in three
clips at the centre crop, which count one by one. The pooled AUC ranks the clips of all versions
together, so it falls when a model goes by the camera rather than by the action.
"""

import argparse
import dataclasses

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from slowvid.datasets import Kinetics
from slowvid.datasets.transforms.spatial import Box, crop, resize
from slowvid.inference.trained import load_trained
from slowvid.inference.viewer import Viewer


def middle(frames):
    _, height, width, _ = frames.shape
    return Box(height // 4, width // 4, height // 2, width // 2)


def close_up(frames):
    return crop(frames, middle(frames))


def from_afar(frames):
    box = middle(frames)
    canvas = frames[0].float().mean((0, 1)).byte().expand_as(frames).clone()
    crop(canvas, box).copy_(resize(frames, box.height, box.width))
    return canvas


def panning(frames):
    count, height, width, _ = frames.shape
    lefts = (torch.linspace(-1, 1, count).abs() * (width // 3)).int().tolist()
    boxes = [Box(height // 10, left, height * 4 // 5, width * 2 // 3) for left in lefts]
    return torch.cat([crop(frame[None], box) for frame, box in zip(frames, boxes, strict=True)])


def dim(frames):
    return (200 * (frames / 255) ** 1.5).byte()


def blurred(frames):
    _, height, width, _ = frames.shape
    return resize(resize(frames, height // 3, width // 3), height, width)


def as_it_is(frames):
    return frames


VERSIONS = as_it_is, close_up, from_afar, panning, dim, blurred


def score(run: str, overrides: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the label of each clip, and the second class's scores as versions x clips."""
    viewer = Viewer(load_trained(run, overrides=overrides), None)
    rule = dataclasses.replace(viewer.trained.views, clips=3, crops=1)
    dataset = Kinetics(viewer.cfg, "val")
    scores = np.empty((len(VERSIONS), len(dataset), rule.count))
    for index in range(len(dataset)):
        video = dataset.open(index)
        frames, places = torch.stack(list(video)), rule.indices(video.timing())
        views = torch.cat([rule.cut(rule.scale(version(frames)), places) for version in VERSIONS])
        scores[:, index] = viewer.of_views("scores", views)[:, 1].view(len(VERSIONS), -1)
    labels = [int(dataset.catalog.label(index)) for index in range(len(dataset))]
    return np.repeat(labels, rule.count), scores.reshape(len(VERSIONS), -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a checkpoint, or a run's output folder")
    parser.add_argument("overrides", nargs=argparse.REMAINDER, help="KEY VALUE ...")
    args = parser.parse_args()
    labels, scores = score(args.run, args.overrides)
    for version, row in zip(VERSIONS, scores, strict=True):
        print(f"{version.__name__:<10}{roc_auc_score(labels, row):.4f}")
    print(f"{'pooled':<10}{roc_auc_score(np.tile(labels, len(VERSIONS)), scores.ravel()):.4f}")


if __name__ == "__main__":
    main()
