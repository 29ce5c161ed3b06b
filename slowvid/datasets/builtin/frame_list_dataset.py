"""The base class of Charades and Something-Something, whose videos are given by frame lists."""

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

SKIP_ADVICE = "Or set DATA.SKIP_MISSING True to go on without such videos."


class FrameListDataset(VideoDataset):
    """Reads the frame list train.csv, or val.csv for both validation and the test.

    A subclass sets `sampler_class` and implements `label_videos`.
    """

    sampler_class: type[ClipSampler]
    #: The config option with which the frames are read as BGR.
    bgr_option = "DATA.REVERSE_INPUT_CHANNEL"

    @classmethod
    def build_pipeline(cls, cfg: CfgNode, split: str) -> ClipPipeline:
        """Return the pipeline of `split`, with `sampler_class` and PySlowFast's test crops."""
        data, pipeline = cfg.DATA, super().build_pipeline(cfg, split)
        if split == "test" and not cfg.MODEL.BACKBONE:
            first_crop = cfg.TEST.NUM_SPATIAL_CROPS == 1 and cfg.TEST.SINGLE_CROP == "left"
            pipeline = pipeline.with_views(short_side=pipeline.views.size, first_crop=first_crop)
        if data.SAMPLING_RATE:
            sampler = cls.sampler_class(data.NUM_FRAMES, data.SAMPLING_RATE)
        else:
            sampler = pipeline.sampler
        # PySlowFast reads these images as BGR, and its configs swap the channels back later.
        return pipeline.with_views(sampler=sampler, bgr=data.REVERSE_INPUT_CHANNEL)

    def label_videos(
        self, cfg: CfgNode, split: str, problems: Problems
    ) -> tuple[Sequence[int], Sequence[str]]:
        """Return a label for each video of `self.frames`, and the names of the classes."""
        raise NotImplementedError

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        """Read the frame list of `split`, and return its videos whose images exist."""
        data, problems = cfg.DATA, Problems()
        default_list = "train.csv" if split == "train" else (data.VAL_LIST or "val.csv")
        path = data_file(cfg, data[f"{split.upper()}_LIST"] or default_list)
        self.reads_validation_files = split == "test" and data.TEST_LIST in ("", default_list)
        root = os.path.expanduser(data.PATH_PREFIX) or os.path.dirname(path)
        self.frames = FrameList([path], root, problems)
        if not (len(self.frames) or problems):
            raise UserError(f"{path} lists no frames.")
        labels, class_names = self.label_videos(cfg, split, problems)

        names = self.frames.names
        missing = {}
        for video in range(len(names)):
            image = self.frames.missing_image(video, check_remote=data.SKIP_MISSING)
            if image:
                missing[video] = image
        if missing and data.SKIP_MISSING and len(missing) < len(names):
            examples = some_of(names[video] for video in missing)
            logger.warning(f"{path}: left out {len(missing)} missing: {examples}.")
        else:
            advice = f"Set DATA.PATH_PREFIX to where the list's paths start. {SKIP_ADVICE}"
            for video, image in missing.items():
                problem = f"there is no {absolute(image)}"
                problems.add(f"{path}, video {names[video]}", problem, advice)
        raise_problems(problems)
        #: Each item's video index in `frames`.
        self.videos = np.delete(np.arange(len(names)), list(missing))
        kept_names = [names[video] for video in self.videos]
        return Catalog(kept_names, np.asarray(labels)[self.videos], class_names, root)

    def media(self, index: int) -> Sequence[str]:
        """Return the first, middle and last image of video `index`."""
        return self.frames.identifying_images(self.videos[index])

    def listed_frames(self, index: int) -> Sequence[str]:
        """Return the path of every image of video `index`."""
        video = self.videos[index]
        return [self.frames.image(video, frame) for frame in range(self.frames.lengths[video])]

    def row(self, index: int) -> str:
        """Return the name of video `index`, its label and its frames' labels, as text."""
        labels = self.frames.labels_text(self.videos[index])
        return f"{self.name(index)} {self.catalog.labels[index]} {labels}"

    def fingerprint(self) -> str:
        """Return a hash of the catalog and the frame list that is equal on every machine."""
        parts = self.catalog.fingerprint() + self.frames.fingerprint()
        return hashlib.sha256(parts.encode()).hexdigest()

    def open(self, index: int) -> ListedVideo:
        """Return a reader of the listed images of video `index`."""
        video, bgr = self.videos[index], self.pipeline.views.bgr
        return ListedVideo(self.frames, video, self.pipeline.decoding_short_side, bgr)


def data_file(cfg: CfgNode, name: str, *other_names: str) -> str:
    """Find a file in `DATA.PATH_TO_DATA_DIR`, under `name` or else one of `other_names`.

    Failing that, a `name` that includes a folder is tried from the working directory.
    """
    name, folder = os.path.expanduser(name), os.path.expanduser(cfg.DATA.PATH_TO_DATA_DIR)
    for candidate in (name, *other_names):
        path = os.path.join(folder, candidate)
        if not is_missing(path):
            return path
    if os.path.dirname(name) and os.path.isfile(name):
        return name
    tried = " or ".join([absolute(os.path.join(folder, name)), *other_names])
    raise UserError(f"There is no {tried}. Set DATA.PATH_TO_DATA_DIR to its folder.")
