"""RefCOCO and its relatives: sentences about objects in photographs, for pre-training."""

import functools
import os
from typing import Any

from slowvid.datasets import DATASET_REGISTRY
from slowvid.datasets.tables import Problems, raise_problems
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr
from slowvid.utils.pickles import load_plain_pickle

from ..extras import require
from .clips import StillImageClip
from .dataset import Referral, StoredDataset, first_present
from .lists import read_json_object
from .masks import MASKS_ADVICE, CocoMask

_IMAGE_FOLDERS = ("images/mscoco/images/train2014", "images/train2014", "train2014")


@DATASET_REGISTRY.register()
class Refcoco(StoredDataset):
    """RefCOCO, in the layout of the `refer` toolkit. A photograph is a clip without motion."""

    def read_split(self, name: str) -> list[Referral]:
        require("pycocotools.mask", "Reading COCO's masks")
        path = first_present(self.root, [self.options.REFCOCO_FILE])
        with pathmgr.open(path, "rb") as file:
            refs = load_plain_pickle(file.read(), path)
        try:
            splits = sorted({ref["split"] for ref in refs})
            if name not in splits:
                raise UserError(f"{path} has the splits {', '.join(splits)}, and no {name!r}.")
            return self._referrals([ref for ref in refs if ref["split"] == name], path)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} or the instances.json beside it is not in RefCOCO's format "
                f"({type(error).__name__}: {error}). Download them again."
            ) from None

    def _referrals(self, refs: list[dict[str, Any]], refs_path: str) -> list[Referral]:
        """Return a referral for each sentence of `refs`, with its mask from instances.json."""
        path = os.path.join(os.path.dirname(refs_path), "instances.json")
        coco, folder = read_json_object(path), first_present(self.root, _IMAGE_FOLDERS)
        images = {image["id"]: image for image in coco["images"]}
        annotations = {annotation["id"]: annotation for annotation in coco["annotations"]}
        # Sentences of the same photograph share one clip.
        clip_of = functools.cache(lambda name: StillImageClip(os.path.join(folder, name)))
        problems, referrals = Problems(), []
        for ref in refs:
            image, annotation = images.get(ref["image_id"]), annotations.get(ref["ann_id"])
            if image is None or annotation is None:
                lacking = f"no image {ref['image_id']} with the annotation {ref['ann_id']}"
                problems.add(path, lacking, MASKS_ADVICE)
                continue
            size = image["height"], image["width"]
            mask = CocoMask(path, ref["ann_id"], annotation["segmentation"], *size)
            for sentence in ref["sentences"]:
                text = " ".join((sentence.get("raw") or sentence["sent"]).split())
                # A ref has a file name too, but that name ends with an extra number.
                clip = clip_of(image["file_name"])
                referrals.append(Referral(clip, text, mask, clip.frame_names))
        raise_problems(problems)
        return referrals
