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
from .clips import Still
from .dataset import Referral, StoredDataset, first_present
from .lists import read_json_object
from .masks import MASKS_ADVICE, CocoMask

_PICTURES = ("images/mscoco/images/train2014", "images/train2014", "train2014")


@DATASET_REGISTRY.register()
class Refcoco(StoredDataset):
    def read_split(self, name: str) -> list[Referral]:
        require("pycocotools.mask", "Reading COCO's masks")
        path = first_present(self.root, [self.keys.REFCOCO_FILE])
        with pathmgr.open(path, "rb") as file:
            refs = load_plain_pickle(file.read(), path)
        try:
            if name not in (splits := sorted({ref["split"] for ref in refs})):
                raise UserError(f"{path} has the splits {', '.join(splits)}, and no {name!r}.")
            return self._referrals([ref for ref in refs if ref["split"] == name], path)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} or the instances.json beside it is not in RefCOCO's format "
                f"({type(error).__name__}: {error}). Download them again."
            ) from None

    def _referrals(self, refs: list[dict[str, Any]], refs_path: str) -> list[Referral]:
        path = os.path.join(os.path.dirname(refs_path), "instances.json")
        coco, folder = read_json_object(path), first_present(self.root, _PICTURES)
        images, annotations = ({it["id"]: it for it in coco[k]} for k in ("images", "annotations"))
        still = functools.cache(lambda name: Still(os.path.join(folder, name)))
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
                # The name in a ref is not the picture's: it ends with a number of its own.
                referrals.append(Referral(still(image["file_name"]), text, mask, Still.frame_names))
        raise_problems(problems)
        return referrals
