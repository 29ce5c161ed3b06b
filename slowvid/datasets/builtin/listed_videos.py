"""What Charades and Something-Something share: videos whose frames a list names."""

import hashlib
import logging
import os
from collections.abc import Sequence

import numpy as np

from slowvid.config import CfgNode
from slowvid.datasets.builtin.frame_list import FrameList, ListedVideo
from slowvid.datasets.catalog import Catalog
from slowvid.datasets.pipeline import ClipPipeline
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.tables.table import Problems, raise_problems
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import absolute, is_missing

logger = logging.getLogger(__name__)

SKIP_MISSING = "Or set DATA.SKIP_MISSING True to go on without such videos."


class ListedVideos(VideoDataset):
    """Reads train.csv, and val.csv for both validation and the test."""

    sampler_class: type[ClipSampler]

    @classmethod
    def build_pipeline(cls, cfg: CfgNode, split: str) -> ClipPipeline:
        data, pipeline = cfg.DATA, super().build_pipeline(cfg, split)
        if split == "test" and not cfg.MODEL.BACKBONE:
            first_crop = cfg.TEST.NUM_SPATIAL_CROPS == 1 and cfg.TEST.SINGLE_CROP == "left"
            pipeline = pipeline.with_views(short_side=pipeline.views.size, first_crop=first_crop)
        # PySlowFast reads these images as BGR, and its configs swap the channels back later.
        sampler = cls.sampler_class(data.NUM_FRAMES, data.SAMPLING_RATE)
        sampler = sampler if data.SAMPLING_RATE else pipeline.sampler
        return pipeline.with_views(sampler=sampler, bgr=data.REVERSE_INPUT_CHANNEL)

    def label_videos(
        self, cfg: CfgNode, split: str, problems: Problems
    ) -> tuple[Sequence[int], Sequence[str]]:
        """Return a label for each video of `self.frames`, and the names of the classes."""
        raise NotImplementedError

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        data, problems = cfg.DATA, Problems()
        usual = "train.csv" if split == "train" else data.VAL_LIST or "val.csv"
        path = data_file(cfg, data[f"{split.upper()}_LIST"] or usual)
        self.reads_validation_files = split == "test" and data.TEST_LIST in ("", usual)
        root = os.path.expanduser(data.PATH_PREFIX) or os.path.dirname(path)
        self.frames = FrameList([path], root, problems)
        if not (len(self.frames) or problems):
            raise UserError(f"{path} lists no frames.")
        labels, class_names = self.label_videos(cfg, split, problems)

        names = self.frames.names
        images = (self.frames.missing_image(v, data.SKIP_MISSING) for v in range(len(names)))
        missing = {video: image for video, image in enumerate(images) if image}
        if missing and data.SKIP_MISSING and len(missing) < len(names):
            examples = some_of(names[video] for video in missing)
            logger.warning(f"{path}: left out {len(missing)} missing: {examples}.")
        else:
            advice = f"Set DATA.PATH_PREFIX to where the list's paths start. {SKIP_MISSING}"
            for video, image in missing.items():
                what = f"there is no {absolute(image)}"
                problems.add(f"{path}, video {names[video]}", what, advice)
        raise_problems(problems)
        #: Each item's place in `frames`.
        self.videos = np.delete(np.arange(len(names)), list(missing))
        kept = [names[video] for video in self.videos]
        return Catalog(kept, np.asarray(labels)[self.videos], class_names, root)

    def media(self, index: int) -> Sequence[str]:
        return self.frames.spread(self.videos[index])

    def listed_frames(self, index: int) -> Sequence[str]:
        video = self.videos[index]
        return [self.frames.image(video, frame) for frame in range(self.frames.lengths[video])]

    def row(self, index: int) -> str:
        labels = self.frames.labels_text(self.videos[index])
        return f"{self.name(index)} {self.catalog.labels[index]} {labels}"

    def fingerprint(self) -> str:
        parts = self.catalog.fingerprint() + self.frames.fingerprint()
        return hashlib.sha256(parts.encode()).hexdigest()

    def open(self, index: int) -> ListedVideo:
        video, bgr = self.videos[index], self.pipeline.views.bgr
        return ListedVideo(self.frames, video, self.pipeline.decoding_short_side, bgr)


def data_file(cfg: CfgNode, name: str, *other_names: str) -> str:
    """Return the path of a file in `DATA.PATH_TO_DATA_DIR`, or else of `name` as it is."""
    name, folder = map(os.path.expanduser, (name, cfg.DATA.PATH_TO_DATA_DIR))
    for path in (os.path.join(folder, it) for it in (name, *other_names)):
        if not is_missing(path):
            return path
    if not (os.path.dirname(name) and os.path.isfile(name)):
        path = " or ".join([absolute(os.path.join(folder, name)), *other_names])
        raise UserError(f"There is no {path}. Set DATA.PATH_TO_DATA_DIR to its folder.")
    return name
