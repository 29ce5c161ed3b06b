"""A2D Sentences and J-HMDB Sentences, each as it is downloaded or in a prepared layout."""

import functools
import logging
import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from slowvid.datasets import DATASET_REGISTRY, DecodeError
from slowvid.datasets.tables import Problems, raise_problems
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import pathmgr

from . import lists
from .clips import FRAMES_ADVICE, StoredClip, subfolders, visible_files
from .dataset import Referral, StoredDataset, first_present
from .masks import MASKS_ADVICE, A2dMasks, PaletteMasks, PuppetMasks, a2d_instances

logger = logging.getLogger(__name__)

_PREPARED_FRAMES = "allframes"
_PREPARED_MASKS = "Annotations_visualize"
_A2D_VIDEOS = ("Release/clips320H", "Release/CLIPS320", "clips320H")
# A2D's sentence annotations are a separate download, which people unpack in any of these folders.
_A2D_TEXT_FOLDERS = ("", "text_annotations/", "Release/")


class _SentenceDataset(StoredDataset):
    """Base class of both data sets. It reads the prepared layout if `list_folder` exists.

    Otherwise it reads the files as they are downloaded, through the subclass's `read_download`.
    """

    # These three describe the prepared layout: the folder of its lists, what a video's folder of
    # frames has after the video's name, and whether masks are black and white.
    list_folder: str
    frame_folder_suffix = ""
    white_is_one = False

    def read_download(self, split: str) -> list[Referral]:
        """Return a split's sentences from the data set as it is downloaded."""
        raise NotImplementedError

    def report_incomplete(self, folder: str, problem: str, problems: Problems) -> None:
        """Report missing samples, without which a score is not comparable with the benchmark's."""
        if self.skip_missing:
            logger.warning(f"{folder}: {problem}.")
        else:
            advice = "Restore the files, or set DATA.SKIP_MISSING True to go on without them."
            problems.add(folder, problem, advice)

    @staticmethod
    def downloaded_videos(root: str) -> list[str]:
        """Return the path of each video in the data set as it is downloaded."""
        raise NotImplementedError

    @classmethod
    def video_sources(cls, root: str) -> list[str]:
        if pathmgr.isdir(os.path.join(root, cls.list_folder)):
            return subfolders(os.path.join(root, _PREPARED_FRAMES))
        return cls.downloaded_videos(root)

    def read_split(self, name: str) -> list[Referral]:
        folder = os.path.join(self.root, self.list_folder)
        if not pathmgr.isdir(folder):
            return self.read_download(name)
        referrals, clips = [], {}
        for row in lists.read_prepared_list(os.path.join(folder, f"{name}.txt")):
            if row.video not in clips:
                source = os.path.join(self.root, _PREPARED_FRAMES, row.video)
                clips[row.video] = StoredClip(source + self.frame_folder_suffix, self.flow_root)
            assert row.instance is not None
            mask_folder = os.path.join(self.root, _PREPARED_MASKS, row.video)
            masks = PaletteMasks(mask_folder, row.instance + 1, self.white_is_one)
            referrals.append(Referral(clips[row.video], row.sentence, masks, [row.frame]))
        return referrals


@DATASET_REGISTRY.register()
class A2dSentences(_SentenceDataset):
    """A2D Sentences. A sentence is a sample in each annotated frame that shows its instance."""

    list_folder = "a2d_txt"
    frame_folder_suffix = ".mp4"

    @staticmethod
    def downloaded_videos(root: str) -> list[str]:
        folder = first_present(root, _A2D_VIDEOS)
        names = [name for name in visible_files(folder) if name.endswith(".mp4")]
        return [os.path.join(folder, name) for name in names]

    def read_download(self, split: str) -> list[Referral]:
        if split not in ("train", "test"):
            raise UserError(f"A2D Sentences has the splits train and test, and no {split!r}.")

        def find(name: str) -> str:
            return first_present(self.root, [folder + name for folder in _A2D_TEXT_FOLDERS])

        videos = lists.read_a2d_videos(find("videoset.csv"))
        excluded = lists.read_names(find("a2d_missed_videos.txt"))
        mask_root = find("a2d_annotation_with_instances")
        video_root = first_present(self.root, _A2D_VIDEOS)
        problems, rows_by_video = Problems(), defaultdict(list)
        for row in lists.read_a2d_sentences(find("a2d_annotation.txt")):
            if row.video not in videos:
                problems.add(row.where, f"{row.video} is not in videoset.csv", "Correct the name.")
            elif row.video not in excluded and videos[row.video].split == split:
                rows_by_video[row.video].append(row)

        referrals, unmasked = [], []
        for video, rows in rows_by_video.items():
            clip = StoredClip(os.path.join(video_root, f"{video}.mp4"), self.flow_root)
            folder = os.path.join(mask_root, video)
            files = [name for name in visible_files(folder) if name.endswith(".h5")]
            expected = videos[video].num_annotated_frames or 0
            if 0 < len(files) < expected:
                problem = f"it has {len(files)} of the {expected} masks that videoset.csv counts"
                self.report_incomplete(folder, problem, problems)
            frames = _frames_by_instance(folder, files, problems)
            for row in rows:
                if row.instance is not None and row.instance in frames:
                    masks = A2dMasks(folder, row.instance)
                    referrals.append(Referral(clip, row.sentence, masks, frames[row.instance]))
                else:
                    unmasked.append(row.where)
        raise_problems(problems)
        if unmasked:
            logger.warning(
                f"Left out, as no frame has their instance: {some_of(unmasked, 5, '; ')}."
            )
        return referrals


@DATASET_REGISTRY.register()
class JhmdbSentences(_SentenceDataset):
    """J-HMDB Sentences, which is only for testing, on evenly spaced frames of each video."""

    list_folder = "jhmdb_txt"
    white_is_one = True

    @staticmethod
    def downloaded_videos(root: str) -> list[str]:
        action_folders = subfolders(first_present(root, ["Rename_Images"]))
        return [video for folder in action_folders for video in subfolders(folder)]

    def read_download(self, split: str) -> list[Referral]:
        if split != "test":
            raise UserError(f"J-HMDB Sentences has only the split test, and no {split!r}.")
        sources = {os.path.basename(path): path for path in self.downloaded_videos(self.root)}
        # Sentences of the same video share one clip.
        clip_of = functools.cache(lambda video: StoredClip(sources[video], self.flow_root))
        problems, referrals = Problems(), []
        for row in lists.read_jhmdb_sentences(first_present(self.root, ["jhmdb_annotation.txt"])):
            if row.video not in sources:
                problems.add(row.where, f"Rename_Images has no {row.video}", FRAMES_ADVICE)
                continue
            clip = clip_of(row.video)
            action = os.path.basename(os.path.dirname(clip.source))
            folder = os.path.join(self.root, "puppet_mask", action, row.video)
            masks = PuppetMasks(os.path.join(folder, "puppet_mask.mat"))
            try:
                count = masks.count()
            except DecodeError as error:
                problems.add(row.where, str(error).rstrip("."), MASKS_ADVICE)
                continue
            if 0 < len(clip.frame_names) < count:
                problem = f"it has {len(clip.frame_names)} frames but {count} masks"
                self.report_incomplete(clip.source, problem, problems)
                count = len(clip.frame_names)
            numbers = _evenly_spaced_frames(count, self.options.JHMDB_FRAMES)
            frames = [f"{number:05}" for number in numbers]
            referrals.append(Referral(clip, row.sentence, masks, frames))
        raise_problems(problems)
        return referrals


def _evenly_spaced_frames(count: int, wanted: int) -> Sequence[int]:
    """Return the middles of `wanted` equal parts of the frames 1 to `count`, or all for 0."""
    if wanted == 0 or wanted >= count:
        return range(1, count + 1)
    parts = np.array_split(np.arange(1, count + 1), wanted)
    return [int(part[len(part) // 2]) for part in parts]


def _frames_by_instance(folder: str, files: list[str], problems: Problems) -> dict[int, list[str]]:
    """Return the names of the frames in which each instance has a mask, from a video's h5 files."""
    if not files:
        problems.add(folder, "no .h5 masks", MASKS_ADVICE)
    frames: dict[int, list[str]] = {}
    for name in files:
        try:
            instances, count = a2d_instances(os.path.join(folder, name))
        except DecodeError as error:
            problems.add(os.path.basename(folder), str(error).rstrip("."), MASKS_ADVICE)
            continue
        if len(instances) != count:
            logger.warning(f"{folder}/{name} has {len(instances)} ids but {count} masks.")
        for instance in set(instances[:count]):
            frames.setdefault(instance, []).append(name.removesuffix(".h5"))
    return frames
