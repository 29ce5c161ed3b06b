"""Ref-DAVIS17: each sentence is a sample in every frame of its video."""

import contextlib
import logging
import os
from collections.abc import Sequence

from slowvid.datasets import DATASET_REGISTRY
from slowvid.datasets.tables import Problems, raise_problems
from slowvid.utils.errors import DecodeError, some_of
from slowvid.utils.files import pathmgr

from .clips import FRAMES_ADVICE, StoredClip, visible_files
from .dataset import Referral, StoredDataset, first_present
from .lists import Row, read_davis_sentences, read_names
from .masks import PaletteMasks

logger = logging.getLogger(__name__)

_FRAMES = "JPEGImages/480p"
# As the published sentence files spell three videos.
_MISSPELT = {"clasic-car": "classic-car", "dog-scale": "dogs-scale", "motor-bike": "motorbike"}


@DATASET_REGISTRY.register()
class RefDavis(StoredDataset):
    """The data folder holds the sentences' folder, and DAVIS's or else what is inside that."""

    @classmethod
    def video_sources(cls, root: str) -> list[str]:
        folders = [os.path.join(root, place, _FRAMES) for place in ("DAVIS", "")]
        videos = [os.path.join(it, video) for it in folders for video in visible_files(it)]
        return list(filter(pathmgr.isdir, videos))

    def read_split(self, name: str) -> list[Referral]:
        # Not Annotations_unsupervised: the sentences go by the objects' numbers in these.
        frames, masks = self._find(_FRAMES), self._find("Annotations/480p")
        problems, referrals = Problems(), []
        clips = self._clips(read_names(self._find(f"ImageSets/2017/{name}.txt")), frames, problems)
        for file in self.keys.DAVIS_FILES:
            path = first_present(self.root, [f"davis_text_annotations/{file}", file])
            rows = _sentences(path, visible_files(frames))
            for video in sorted(clips.keys() - {row.video for row in rows}):
                advice = f"Describe each video, or take it out of ImageSets/2017/{name}.txt."
                problems.add(path, f"there is no sentence for {video}", advice)
            for where, video, sentence, number, _ in rows:
                if (clip := clips.get(video)) and number is not None:
                    own = PaletteMasks(os.path.join(masks, video), number)
                    referrals.append(Referral(clip, sentence, own, clip.frame_names))
                    if not number or _is_never_seen(referrals[-1]):
                        advice = "An object's number is its index in the masks' palette, from 1."
                        problems.add(where, f"{video} has no object {number}", advice)
        raise_problems(problems)
        return referrals

    def _find(self, name: str) -> str:
        return first_present(self.root, [f"DAVIS/{name}", name])

    def _clips(self, videos: set[str], folder: str, problems: Problems) -> dict[str, StoredClip]:
        clips = {it: StoredClip(os.path.join(folder, it), self.flow_root) for it in sorted(videos)}
        missing = [video for video, clip in clips.items() if not clip.frame_names]
        if missing and self.skip_missing:
            logger.warning(f"Left out {len(missing)} missing videos: {some_of(missing)}.")
        for video in [] if self.skip_missing else missing:
            advice = f"{FRAMES_ADVICE} DATA.SKIP_MISSING True leaves these videos out."
            problems.add(clips[video].source, "no such video, or no frames in it", advice)
        return {video: clip for video, clip in clips.items() if video not in missing}


def _sentences(path: str, videos: Sequence[str]) -> list[Row]:
    rows = [
        row if row.video in videos else row._replace(video=_MISSPELT.get(row.video, row.video))
        for row in read_davis_sentences(path)
    ]
    if unknown := sorted({row.video for row in rows} - set(videos)):
        logger.warning(f"{path} describes videos that are not there: {some_of(unknown)}.")
    return rows


def _is_never_seen(referral: Referral) -> bool:
    with contextlib.suppress(DecodeError):  # Lost and damaged masks have their own reports.
        return not any(referral.masks.read(frame).any() for frame in referral.frames)
    return False
