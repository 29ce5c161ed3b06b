"""Ref-YouTube-VOS: each sentence is a sample in every listed frame of its video."""

import os
from typing import NamedTuple

from slowvid.datasets import DATASET_REGISTRY
from slowvid.datasets.tables import whole_number
from slowvid.utils.errors import UserError

from .clips import StoredClip, subfolders
from .dataset import Referral, StoredDataset, first_present
from .lists import read_json_object
from .masks import PaletteMasks

_EXPRESSIONS_FILE = "meta_expressions.json"
_FRAMES = "JPEGImages"


class VideoExpressions(NamedTuple):
    """One video's entry in meta_expressions.json: its annotated frames and its sentences."""

    frames: list[str]
    #: Each sentence with its object's palette index, which only the training split gives.
    sentences: list[tuple[str, int | None]]


def read_expressions(path: str) -> dict[str, VideoExpressions]:
    """Read a meta_expressions.json, and return its entries by video name."""
    videos, where = {}, path
    try:
        for video, entry in read_json_object(path)["videos"].items():
            where = f"{path}, video {video}"
            sentences = []
            for expression in entry["expressions"].values():
                sentence = " ".join(expression["exp"].split())
                sentences.append((sentence, whole_number(str(expression.get("obj_id")))))
            frames = [str(frame) for frame in entry["frames"]]
            videos[video] = VideoExpressions(frames, sentences)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{where} is not in Ref-YouTube-VOS's format ({type(error).__name__}: {error}). Under "
            "`videos`, each video has `frames`, and `expressions` that each have an `exp`."
        ) from None
    return videos


@DATASET_REGISTRY.register()
class RefYoutubeVos(StoredDataset):
    """Ref-YouTube-VOS. The data folder holds a folder per split, or is the training split's."""

    @classmethod
    def video_sources(cls, root: str) -> list[str]:
        videos = []
        for split_folder in [root, *subfolders(root)]:
            videos += subfolders(os.path.join(split_folder, _FRAMES))
        return videos

    def read_split(self, name: str) -> list[Referral]:
        prefixes = [f"{name}/"]
        if name == self.options.TRAIN_SPLIT:
            prefixes.append("")  # The data folder may be the training split's folder itself.
        candidates = [f"meta_expressions/{name}/{_EXPRESSIONS_FILE}"]
        candidates += [prefix + _EXPRESSIONS_FILE for prefix in prefixes]
        path = first_present(self.root, candidates)
        videos = read_expressions(path)
        frames_root = first_present(self.root, [prefix + _FRAMES for prefix in prefixes])
        folder = os.path.dirname(frames_root)
        referrals = []
        for video, (frames, sentences) in videos.items():
            clip = StoredClip(os.path.join(folder, _FRAMES, video), self.flow_root, is_sparse=True)
            for sentence, index in sentences:
                if index is None:
                    raise UserError(
                        f"{path}: {sentence!r} in video {video} has no obj_id. Only the training "
                        "split has public masks: score held_out, with REFVOS.DATA.HELD_OUT_SHARE."
                    )
                masks = PaletteMasks(os.path.join(folder, "Annotations", video), index)
                referrals.append(Referral(clip, sentence, masks, frames))
        return referrals
