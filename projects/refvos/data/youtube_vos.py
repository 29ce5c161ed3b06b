"""Ref-YouTube-VOS: each sentence is a sample in every listed frame of its video."""

import os
from typing import NamedTuple

from slowvid.datasets import DATASET_REGISTRY
from slowvid.datasets.tables import whole_number
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr

from .clips import StoredClip, visible_files
from .dataset import Referral, StoredDataset, first_present
from .lists import read_json_object
from .masks import PaletteMasks

_META = "meta_expressions.json"
_FRAMES = "JPEGImages"


class Described(NamedTuple):
    frames: list[str]
    #: Each with its object's index in the palette, which only the training list gives.
    sentences: list[tuple[str, int | None]]


def read_expressions(path: str) -> dict[str, Described]:
    videos, where = {}, path
    try:
        for video, entry in read_json_object(path)["videos"].items():
            where = f"{path}, video {video}"
            sentences = [
                (" ".join(it["exp"].split()), whole_number(str(it.get("obj_id"))))
                for it in entry["expressions"].values()
            ]
            videos[video] = Described(list(map(str, entry["frames"])), sentences)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{where} is not in Ref-YouTube-VOS's format ({type(error).__name__}: {error}). Under "
            "`videos`, each video has `frames`, and `expressions` that each have an `exp`."
        ) from None
    return videos


@DATASET_REGISTRY.register()
class RefYoutubeVos(StoredDataset):
    """The data folder holds a folder for each split, or is itself that of the training split."""

    @classmethod
    def video_sources(cls, root: str) -> list[str]:
        folders = [os.path.join(root, split, _FRAMES) for split in ["", *visible_files(root)]]
        videos = [os.path.join(it, video) for it in folders for video in visible_files(it)]
        return list(filter(pathmgr.isdir, videos))

    def read_split(self, name: str) -> list[Referral]:
        places = [f"{name}/", ""] if name == self.keys.TRAIN_SPLIT else [f"{name}/"]
        metas = [f"meta_expressions/{name}/{_META}", *(place + _META for place in places)]
        path = first_present(self.root, metas)
        videos = read_expressions(path)
        folder = os.path.dirname(first_present(self.root, [place + _FRAMES for place in places]))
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
