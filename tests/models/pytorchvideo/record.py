"""Record pytorchvideo's outputs. With it installed: python -m tests.models.pytorchvideo.record"""

import gzip
import importlib
import json

import torch

from tests.models.pytorchvideo.cases import CASES, RECORDED, inputs_of, weights_of


def record(name):
    module, function = CASES[name].function.split(".")
    create = getattr(importlib.import_module(f"pytorchvideo.models.{module}"), function)
    model = create(**CASES[name].arguments).eval()
    shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
    model.load_state_dict(weights_of(shapes))
    pathways, *boxes = inputs_of(name)
    with torch.no_grad():
        output = model(pathways if len(pathways) > 1 else pathways[0], *boxes)
    return {"shapes": shapes, "output": output.tolist()}


if __name__ == "__main__":
    text = json.dumps({name: record(name) for name in CASES})
    RECORDED.write_bytes(gzip.compress(text.encode(), mtime=0))
