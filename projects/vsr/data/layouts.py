"""The data sets REDS, Vid4 and Vimeo-90K, and any folder of videos or of folders of frames."""

import logging
import os
from collections.abc import Mapping

from slowvid.config import CfgNode
from slowvid.datasets import DATASET_REGISTRY
from slowvid.datasets.catalog import VIDEO_EXTENSIONS
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr

from .dataset import PairedClips
from .frames import is_image_file
from .lists import ClipListing, read_clip_list
from .pairs import ClipEntry

logger = logging.getLogger(__name__)

REDS4 = ("000", "011", "015", "020")
_FIRST_REDS_VAL_CLIP = 240
_VIMEO_FRAMES = 7


@DATASET_REGISTRY.register()
class Reds(PairedClips):
    """The REDS data set. It validates and tests on the four REDS4 clips, and trains on the rest."""

    def find_clips(self, cfg: CfgNode) -> list[ClipEntry]:
        root = _data_root(cfg)
        high = _require(root, "train_sharp", "train/train_sharp")
        on_disk = _reds_clips_in(cfg, high)
        # REDS's archives unpack to train/ and val/, and the data folder may be train/ itself.
        val_candidates = ["val_sharp", "val/val_sharp"]
        if os.path.basename(os.path.abspath(root)) == "train":
            val_candidates.append("../val/val_sharp")
        if val_folder := _find(root, *val_candidates):
            on_disk = _reds_clips_in(cfg, val_folder, _FIRST_REDS_VAL_CLIP) | on_disk
        elif self.training and str(_FIRST_REDS_VAL_CLIP) not in on_disk:
            logger.info(f"{root} has no val_sharp, on whose 30 clips the published recipe trains.")
        list_name = "meta_info_reds4_train.txt" if self.training else "meta_info_reds4_val.txt"
        if list_path := _find(root, list_name):
            listed = read_clip_list(list_path)
        else:
            names = sorted(on_disk.keys() - set(REDS4)) if self.training else REDS4
            listed = dict.fromkeys(names, ClipListing())
        if not listed:
            raise UserError(f"{high} holds no clips to train on: {', '.join(REDS4)} are for tests.")
        clips = []
        for listed_clip in _clip_entries(listed, high, low=""):
            # A listed clip that is not on disk is kept, so that opening it reports it as missing.
            clip = on_disk.get(listed_clip.name, listed_clip)
            clips.append(clip._replace(length=listed_clip.length, size=listed_clip.size))
        return clips


def _reds_clips_in(cfg: CfgNode, high: str, first_number: int = 0) -> dict[str, ClipEntry]:
    """Return the clips in one of REDS's high-resolution folders, by name.

    `first_number` is added to clip numbers below it. So the official validation clips 000 to 029
    become 240 to 269, as in the meta_info files. Folders in `VSR.DATA.LOW_DIR` must use the new
    numbers.
    """
    standard_low = ""
    if cfg.VSR.DATA.DEGRADATION == "BI":
        standard_low = f"{os.path.relpath(high, _data_root(cfg))}_bicubic/X4"
    low = _low_resolution_folder(cfg, standard_low)
    clips = {}
    for folder in _visible_names(high):
        if not folder.isdecimal():
            continue
        name = f"{first_number + int(folder):03}" if int(folder) < first_number else folder
        low_name = name if cfg.VSR.DATA.LOW_DIR else folder
        low_path = os.path.join(low, low_name) if low else ""
        clips[name] = ClipEntry(name, os.path.join(high, folder), low_path)
    return clips


@DATASET_REGISTRY.register()
class Vid4(PairedClips):
    """The Vid4 data set. Every split has all clips, unless `VSR.DATA.<SPLIT>_CLIPS` picks some."""

    def find_clips(self, cfg: CfgNode) -> list[ClipEntry]:
        high = _require(_data_root(cfg), "GT")
        path = _find(_data_root(cfg), "meta_info_Vid4_GT.txt")
        listed = read_clip_list(path) if path else _scan(high)
        return _clip_entries(
            listed, high, _low_resolution_folder(cfg, f"{cfg.VSR.DATA.DEGRADATION}x4")
        )


@DATASET_REGISTRY.register()
class Vimeo90k(PairedClips):
    """The Vimeo-90K septuplets. Both validation and test use the official test list."""

    appends_reversed_frames = True

    def find_clips(self, cfg: CfgNode) -> list[ClipEntry]:
        root = _data_root(cfg)
        part = "train" if self.training else "test"
        high = _require(root, "GT", "sequences")
        path = _require(root, f"meta_info_Vimeo90K_{part}_GT.txt", f"sep_{part}list.txt")
        low = _low_resolution_folder(cfg, f"{cfg.VSR.DATA.DEGRADATION}x4")
        clips = _clip_entries(read_clip_list(path), high, low)
        return [clip._replace(length=clip.length or _VIMEO_FRAMES) for clip in clips]


@DATASET_REGISTRY.register()
class VsrFolder(PairedClips):
    """Any folder: each video file and each folder of frames in it, at any depth, is a clip.

    If there is a `train`, `val` or `test` subfolder, each split reads the subfolder of its name.
    """

    def find_clips(self, cfg: CfgNode) -> list[ClipEntry]:
        high, low = _data_root(cfg), _low_resolution_folder(cfg)
        if _find(high, "train", "val", "test"):
            high = _require(high, self.split)
            if low:
                low = _require(low, self.split)
        return _clip_entries(_scan(high), high, low)


def _clip_entries(listed: Mapping[str, ClipListing], high: str, low: str) -> list[ClipEntry]:
    """Give each listed clip its paths under the folders `high` and `low`, which may be empty."""
    clips = []
    for name, listing in listed.items():
        if name:
            high_path = os.path.join(high, name)
            low_path = os.path.join(low, name) if low else ""
        else:  # The folder holds the frames itself, and gives the clip its name.
            name = os.path.basename(os.path.abspath(high))
            high_path, low_path = high, low
        clips.append(ClipEntry(name, high_path, low_path, listing.length, listing.size))
    return clips


def _scan(root: str) -> dict[str, ClipListing]:
    """Stand in for a clip list: return every clip under `root`, by its relative path."""
    clip_paths = _clips_under(root, "")
    if not clip_paths:
        raise UserError(f"{root} holds no videos and no folders of images.")
    return dict.fromkeys(clip_paths, ClipListing())


def _clips_under(root: str, folder: str) -> list[str]:
    """Return the videos and frame folders in `root/folder`, at any depth, relative to `root`."""
    clip_paths: list[str] = []
    has_images = False
    for name in _visible_names(os.path.join(root, folder)):
        path = os.path.join(folder, name)
        if is_image_file(name):
            has_images = True
        elif pathmgr.isdir(os.path.join(root, path)):
            clip_paths += _clips_under(root, path)
        elif name.lower().endswith(VIDEO_EXTENSIONS):
            clip_paths.append(path)
    # Images beside other clips are those clips' thumbnails, not frames.
    if has_images and not clip_paths:
        return [folder]
    return clip_paths


def _visible_names(folder: str) -> list[str]:
    """List a folder, without what operating systems and archivers leave in it."""
    return sorted(name for name in pathmgr.ls(folder) if not name.startswith((".", "__MACOSX")))


def _data_root(cfg: CfgNode) -> str:
    return _existing_folder(cfg.DATA.PATH_TO_DATA_DIR, "DATA.PATH_TO_DATA_DIR")


def _low_resolution_folder(cfg: CfgNode, standard: str = "") -> str:
    """Return the folder of low-resolution clips, or "" if they are to be made on the fly.

    `standard` is the data set's usual folder for them, relative to the data folder.
    """
    if cfg.VSR.DATA.LOW_DIR:
        return _existing_folder(cfg.VSR.DATA.LOW_DIR, "VSR.DATA.LOW_DIR")
    if not standard:
        return ""
    found = _find(_data_root(cfg), standard)
    if not found:
        logger.info(f"{_data_root(cfg)} has no {standard}, so those frames are made on the fly.")
    return found


def _existing_folder(value: str, option: str) -> str:
    folder = os.path.expanduser(value)
    if not folder or not pathmgr.isdir(folder):
        raise UserError(
            f"{option} is {value!r}, which is not a folder. Set it to the clips' folder."
        )
    return folder


def _find(folder: str, *names: str) -> str:
    """Return the path of the first of `names` that exists in `folder`, or "" if none does."""
    for name in names:
        path = os.path.join(folder, name)
        if pathmgr.exists(path):
            return path
    return ""


def _require(folder: str, *names: str) -> str:
    """Like `_find`, but raise an error if none of `names` exists."""
    if path := _find(folder, *names):
        return path
    raise UserError(
        f"{folder} has no {' or '.join(names)}. Add it, or correct DATA.PATH_TO_DATA_DIR."
    )
