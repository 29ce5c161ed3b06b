"""Ref-DAVIS17: each sentence is a sample in every frame of its video."""

import logging
import os
from collections.abc import Sequence

from slowvid.datasets import DATASET_REGISTRY
from slowvid.datasets.tables import Problems, raise_problems
from slowvid.utils.errors import DecodeError, some_of

from .clips import FRAMES_ADVICE, StoredClip, subfolders, visible_files
from .dataset import Referral, StoredDataset, first_present
from .lists import SentenceAnnotation, read_davis_sentences, read_names
from .masks import PaletteMasks

logger = logging.getLogger(__name__)

_FRAMES = "JPEGImages/480p"
# The published sentence files misspell the names of three videos.
_CORRECTED_VIDEO_NAMES = {
    "clasic-car": "classic-car",
    "dog-scale": "dogs-scale",
    "motor-bike": "motorbike",
}


@DATASET_REGISTRY.register()
class RefDavis(StoredDataset):
    """Ref-DAVIS17. The data folder holds the sentence files, and DAVIS/ or its content."""

    @classmethod
    def video_sources(cls, root: str) -> list[str]:
        in_davis_folder = subfolders(os.path.join(root, "DAVIS", _FRAMES))
        return in_davis_folder + subfolders(os.path.join(root, _FRAMES))

    def read_split(self, name: str) -> list[Referral]:
        frames_root = self._find(_FRAMES)
        # The sentences use the object numbers of these masks, not of Annotations_unsupervised.
        masks_root = self._find("Annotations/480p")
        problems, referrals = Problems(), []
        videos = read_names(self._find(f"ImageSets/2017/{name}.txt"))
        clips = self._open_clips(videos, frames_root, problems)
        for file in self.options.DAVIS_FILES:
            path = first_present(self.root, [f"davis_text_annotations/{file}", file])
            rows = _read_sentences(path, visible_files(frames_root))
            for video in sorted(clips.keys() - {row.video for row in rows}):
                advice = f"Describe each video, or take it out of ImageSets/2017/{name}.txt."
                problems.add(path, f"there is no sentence for {video}", advice)
            for row in rows:
                if row.video not in clips or row.instance is None:
                    continue
                clip = clips[row.video]
                masks = PaletteMasks(os.path.join(masks_root, row.video), row.instance)
                referral = Referral(clip, row.sentence, masks, clip.frame_names)
                referrals.append(referral)
                if row.instance == 0 or _is_never_seen(referral):
                    advice = "An object's number is its index in the masks' palette, from 1."
                    problems.add(row.where, f"{row.video} has no object {row.instance}", advice)
        raise_problems(problems)
        return referrals

    def _find(self, name: str) -> str:
        return first_present(self.root, [f"DAVIS/{name}", name])

    def _open_clips(
        self, videos: set[str], folder: str, problems: Problems
    ) -> dict[str, StoredClip]:
        """Return the clips of the videos that exist, by name, and report the missing videos."""
        clips = {
            video: StoredClip(os.path.join(folder, video), self.flow_root)
            for video in sorted(videos)
        }
        missing = [video for video, clip in clips.items() if not clip.frame_names]
        if not self.skip_missing:
            advice = f"{FRAMES_ADVICE} DATA.SKIP_MISSING True leaves these videos out."
            for video in missing:
                problems.add(clips[video].source, "no such video, or no frames in it", advice)
        elif missing:
            logger.warning(f"Left out {len(missing)} missing videos: {some_of(missing)}.")
        return {video: clip for video, clip in clips.items() if video not in missing}


def _read_sentences(path: str, videos: Sequence[str]) -> list[SentenceAnnotation]:
    """Read a sentence file, and correct misspelt names. `videos` are the names on disk."""
    rows = []
    for row in read_davis_sentences(path):
        if row.video not in videos and row.video in _CORRECTED_VIDEO_NAMES:
            row = row._replace(video=_CORRECTED_VIDEO_NAMES[row.video])
        rows.append(row)
    if unknown := sorted({row.video for row in rows} - set(videos)):
        logger.warning(f"{path} describes videos that are not there: {some_of(unknown)}.")
    return rows


def _is_never_seen(referral: Referral) -> bool:
    """Tell whether the object's mask is empty in every frame."""
    try:
        return not any(referral.masks.read(frame).any() for frame in referral.frames)
    except DecodeError:
        return False  # Missing and damaged masks are reported elsewhere.
