"""Where the clips are: in REDS, Vid4, Vimeo-90K, or any folder of frames or videos."""

import logging
import os
from collections.abc import Iterator, Mapping

from slowvid.config import CfgNode
from slowvid.datasets import DATASET_REGISTRY
from slowvid.datasets.catalog import VIDEO_EXTENSIONS
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr

from .dataset import PairedClips
from .frames import is_picture
from .lists import Listed, read_clip_list
from .pairs import Clip

logger = logging.getLogger(__name__)

REDS4 = ("000", "011", "015", "020")
_FIRST_REDS_VAL_CLIP = 240
_VIMEO_FRAMES = 7


@DATASET_REGISTRY.register()
class Reds(PairedClips):
    """Validates and tests on REDS4, and trains on every other clip."""

    def find_clips(self, cfg: CfgNode) -> list[Clip]:
        root = _root(cfg)
        high = _require(root, "train_sharp", "train/train_sharp")
        on_disk = _reds_part(cfg, high)
        # Its archives unpack to train/ and val/, and the user may name the first.
        places = ["val_sharp", "val/val_sharp"]
        places += ["../val/val_sharp"] * (os.path.basename(os.path.abspath(root)) == "train")
        if val := _find(root, *places):
            on_disk = _reds_part(cfg, val, _FIRST_REDS_VAL_CLIP) | on_disk
        elif self.training and str(_FIRST_REDS_VAL_CLIP) not in on_disk:
            logger.info(f"{root} has no val_sharp, on whose 30 clips the published recipe trains.")
        if path := _find(root, f"meta_info_reds4_{'train' if self.training else 'val'}.txt"):
            listed = read_clip_list(path)
        else:
            names = sorted(on_disk.keys() - set(REDS4)) if self.training else REDS4
            listed = dict.fromkeys(names, Listed())
        if not listed:
            raise UserError(f"{high} holds no clips to train on: {', '.join(REDS4)} are for tests.")
        return [
            on_disk.get(clip.name, clip)._replace(length=clip.length, size=clip.size)
            for clip in _clips(listed, high, low="")
        ]


def _reds_part(cfg: CfgNode, high: str, first: int = 0) -> dict[str, Clip]:
    """Lists know the official validation clips as 240 to 269, and so must `VSR.DATA.LOW_DIR`."""
    bicubic = cfg.VSR.DATA.DEGRADATION == "BI"
    low = _low_folder(cfg, f"{os.path.relpath(high, _root(cfg))}_bicubic/X4" if bicubic else "")
    clips = {}
    for folder in filter(str.isdecimal, _visible_names(high)):
        name = f"{first + int(folder):03}" if int(folder) < first else folder
        low_name = name if cfg.VSR.DATA.LOW_DIR else folder
        clips[name] = Clip(name, os.path.join(high, folder), low and os.path.join(low, low_name))
    return clips


@DATASET_REGISTRY.register()
class Vid4(PairedClips):
    """Every split has all clips, unless `VSR.DATA.<SPLIT>_CLIPS` picks some."""

    def find_clips(self, cfg: CfgNode) -> list[Clip]:
        high = _require(_root(cfg), "GT")
        path = _find(_root(cfg), "meta_info_Vid4_GT.txt")
        listed = read_clip_list(path) if path else _scan(high)
        return _clips(listed, high, _low_folder(cfg, f"{cfg.VSR.DATA.DEGRADATION}x4"))


@DATASET_REGISTRY.register()
class Vimeo90k(PairedClips):
    """Validates and tests on the test list."""

    mirrored = True

    def find_clips(self, cfg: CfgNode) -> list[Clip]:
        root, part = _root(cfg), "train" if self.training else "test"
        high = _require(root, "GT", "sequences")
        path = _require(root, f"meta_info_Vimeo90K_{part}_GT.txt", f"sep_{part}list.txt")
        low = _low_folder(cfg, f"{cfg.VSR.DATA.DEGRADATION}x4")
        clips = _clips(read_clip_list(path), high, low)
        return [clip._replace(length=clip.length or _VIMEO_FRAMES) for clip in clips]


@DATASET_REGISTRY.register()
class VsrFolder(PairedClips):
    """Each video file and each folder of pictures, at any depth, is a clip.

    If there is a `train`, `val` or `test` folder, each split reads its own.
    """

    def find_clips(self, cfg: CfgNode) -> list[Clip]:
        high, low = _root(cfg), _low_folder(cfg)
        if _find(high, "train", "val", "test"):
            high = _require(high, self.split)
            low = low and _require(low, self.split)
        return _clips(_scan(high), high, low)


def _clips(listed: Mapping[str, Listed], high: str, low: str) -> list[Clip]:
    def inside(folder: str, name: str) -> str:
        return os.path.join(folder, name) if folder and name else folder

    # The empty name is a folder that holds the pictures itself.
    own_name = os.path.basename(os.path.abspath(high))
    return [
        Clip(name or own_name, inside(high, name), inside(low, name), *promise)
        for name, promise in listed.items()
    ]


def _scan(root: str) -> dict[str, Listed]:
    def walk(folder: str) -> Iterator[str]:
        names = _visible_names(os.path.join(root, folder))
        clips: list[str] = []
        for name in (os.path.join(folder, name) for name in names if not is_picture(name)):
            if pathmgr.isdir(os.path.join(root, name)):
                clips += walk(name)
            elif name.lower().endswith(VIDEO_EXTENSIONS):
                clips.append(name)
        # Pictures beside other clips are their thumbnails.
        yield from clips or [folder] * any(map(is_picture, names))

    if listed := dict.fromkeys(walk(""), Listed()):
        return listed
    raise UserError(f"{root} holds no videos and no folders of pictures.")


def _visible_names(folder: str) -> list[str]:
    """List a folder, without what operating systems and archivers leave in it."""
    return sorted(name for name in pathmgr.ls(folder) if not name.startswith((".", "__MACOSX")))


def _root(cfg: CfgNode) -> str:
    return _folder_in(cfg.DATA.PATH_TO_DATA_DIR, "DATA.PATH_TO_DATA_DIR")


def _low_folder(cfg: CfgNode, standard: str = "") -> str:
    """Return the stored low-resolution side, or nothing if it is to be made on the fly."""
    if cfg.VSR.DATA.LOW_DIR:
        return _folder_in(cfg.VSR.DATA.LOW_DIR, "VSR.DATA.LOW_DIR")
    found = standard and _find(_root(cfg), standard)
    if standard and not found:
        logger.info(f"{_root(cfg)} has no {standard}, so those frames are made on the fly.")
    return found


def _folder_in(value: str, key: str) -> str:
    folder = os.path.expanduser(value)
    if not folder or not pathmgr.isdir(folder):
        raise UserError(f"{key} is {value!r}, which is not a folder. Set it to the clips' folder.")
    return folder


def _find(folder: str, *names: str) -> str:
    """Return the path of the first name that exists, or nothing."""
    return next(filter(pathmgr.exists, (os.path.join(folder, name) for name in names)), "")


def _require(folder: str, *names: str) -> str:
    if path := _find(folder, *names):
        return path
    raise UserError(
        f"{folder} has no {' or '.join(names)}. Add it, or correct DATA.PATH_TO_DATA_DIR."
    )
