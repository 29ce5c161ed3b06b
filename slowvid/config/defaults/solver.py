"""Keys of optimizers and schedules."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import at_least, between, finite, one_of
from slowvid.config.schema import optional

CONFIG_DEFAULTS: dict[str, Any] = {
    "SOLVER": {
        # The length of the run.
        "MAX_EPOCH": 300,
        # Above 0, the run lasts this many steps instead, and STEPS counts steps too.
        "MAX_ITER": 0,
        # Take each rank's batch in this many parts, to save memory. Batch norm, mixup and
        # contrastive negatives then see one part at a time.
        "ACCUM_STEPS": 1,
        # Above 0, evaluate and save a moving average of the main network.
        "EMA_DECAY": 0.0,
        # For tasks with several networks: name, then the keys below in which it differs.
        "NETS": {},
        # "sgd", "adam" or "adamw".
        "OPTIMIZING_METHOD": "sgd",
        # SGD's.
        "MOMENTUM": 0.9,
        "DAMPENING": 0.0,
        "NESTEROV": True,
        # Adam's and AdamW's.
        "BETAS": [0.9, 0.999],
        # Weight decay, and whether biases and other vectors go without it.
        "WEIGHT_DECAY": 1e-4,
        "ZERO_WD_1D_PARAM": False,
        # Scale SGD's step for each kernel to the kernel's size.
        "LARS_ON": False,
        # Clip each value of the gradient, or else its norm.
        "CLIP_GRAD_VAL": optional(float),
        "CLIP_GRAD_L2NORM": optional(float),
        # The learning rate.
        "BASE_LR": 0.1,
        # Multiply all rates by the number of machines.
        "BASE_LR_SCALE_NUM_SHARDS": False,
        # "cosine", "steps_with_relative_lrs" or "constant".
        "LR_POLICY": "cosine",
        # Where the cosine ends, and whether it starts only after the warm-up.
        "COSINE_END_LR": 0.0,
        "COSINE_AFTER_WARMUP": False,
        # From STEPS[i] on, the rate is BASE_LR times LRS[i].
        "STEPS": [],
        "LRS": [],
        # The learning rate rises linearly for this many epochs or steps.
        "WARMUP_EPOCHS": 0.0,
        "WARMUP_ITERS": 0,
        # Where it starts. None is 0.01 if BASE_LR is above that, and else a tenth of BASE_LR.
        "WARMUP_START_LR": optional(float),
        # Each layer's rate is this share of the next one's, down from the head.
        "LAYER_DECAY": 1.0,
        # [module name, factor] pairs. Names may hold shell wildcards; the first match counts.
        "LR_MULTIPLIERS": [],
        # [module name, steps] pairs: frozen for that many steps, or throughout for -1.
        "FREEZE": [],
        # Keep what is frozen in eval mode: the batch norms that FREEZE covers, and any module that
        # a task builds in eval mode without trainable parameters. False lets statistics adapt.
        "FROZEN_LAYERS_EVAL": True,
    },
    # Weight decay of batch norm's parameters.
    "BN": {"WEIGHT_DECAY": 0.0},
}

_KEYS_OF_THE_JOB = ("MAX_EPOCH", "MAX_ITER", "ACCUM_STEPS", "EMA_DECAY", "NETS")


def check_config(cfg: CfgNode) -> Iterator[str]:
    yield from at_least(cfg, 1, "SOLVER.MAX_EPOCH", "SOLVER.ACCUM_STEPS")
    yield from at_least(cfg, 0, "SOLVER.MAX_ITER", "BN.WEIGHT_DECAY")
    yield from between(cfg, 0, 1, "SOLVER.EMA_DECAY")
    shared = list(_check_optimizer(cfg))
    yield from shared
    for name, block in cfg.SOLVER.NETS.items():
        for key in set(block) & set(_KEYS_OF_THE_JOB):
            yield f"SOLVER.NETS.{name} sets {key}, which belongs to the whole job. Move it out."
        own = CfgNode({"SOLVER": {**cfg.SOLVER, **block}})
        yield from (f"For {name}: {text}" for text in _check_optimizer(own) if text not in shared)


def _check_optimizer(cfg: CfgNode) -> Iterator[str]:
    solver = cfg.SOLVER
    yield from one_of(cfg, "SOLVER.OPTIMIZING_METHOD", ("sgd", "adam", "adamw"))
    yield from one_of(cfg, "SOLVER.LR_POLICY", ("cosine", "steps_with_relative_lrs", "constant"))
    amounts = ("BASE_LR", "COSINE_END_LR", "WARMUP_START_LR", "WARMUP_EPOCHS", "WARMUP_ITERS")
    amounts_too = ("MOMENTUM", "WEIGHT_DECAY", "CLIP_GRAD_VAL", "CLIP_GRAD_L2NORM")
    yield from at_least(cfg, 0, *(f"SOLVER.{key}" for key in (*amounts, *amounts_too)))
    factors = ("MOMENTUM", "WEIGHT_DECAY", "GAMMA", "LRS", "LR_MULTIPLIERS")
    yield from finite(cfg, *(f"SOLVER.{key}" for key in (*amounts, *factors)))
    betas = [beta for beta in solver.BETAS if not isinstance(beta, list) and 0 <= beta < 1]
    if not len(solver.BETAS) == len(betas) == 2:
        yield f"SOLVER.BETAS is {solver.BETAS}; it must be two numbers from 0 to below 1."
    if solver.OPTIMIZING_METHOD == "sgd" and solver.NESTEROV and solver.DAMPENING:
        yield "SOLVER.DAMPENING needs SOLVER.NESTEROV False."
    if solver.LARS_ON and solver.OPTIMIZING_METHOD != "sgd":
        yield "SOLVER.LARS_ON needs SOLVER.OPTIMIZING_METHOD sgd."
    yield from between(cfg, 0, 1, "SOLVER.LAYER_DECAY", "SOLVER.DAMPENING")
    if solver.CLIP_GRAD_VAL and solver.CLIP_GRAD_L2NORM:
        yield "Set SOLVER.CLIP_GRAD_VAL or SOLVER.CLIP_GRAD_L2NORM, not both."
    if solver.WARMUP_EPOCHS and solver.MAX_ITER:
        yield "With SOLVER.MAX_ITER, set SOLVER.WARMUP_ITERS, and SOLVER.WARMUP_EPOCHS 0."
    if solver.WARMUP_ITERS and not solver.MAX_ITER:
        yield "SOLVER.WARMUP_ITERS needs SOLVER.MAX_ITER. With epochs, set SOLVER.WARMUP_EPOCHS."
    if solver.LR_POLICY == "cosine" and solver.COSINE_END_LR > solver.BASE_LR:
        yield "SOLVER.COSINE_END_LR must not be above SOLVER.BASE_LR."
    if solver.LR_POLICY == "steps_with_relative_lrs":
        if not all(type(value) in (int, float) for value in solver.STEPS + solver.LRS):
            yield "SOLVER.STEPS and SOLVER.LRS must be lists of numbers."
        elif min(solver.LRS, default=0) < 0:
            yield f"SOLVER.LRS is {solver.LRS}; a rate cannot be below 0."
        elif solver.STEPS[:1] != [0] or sorted(solver.STEPS) != solver.STEPS:
            yield f"SOLVER.STEPS is {solver.STEPS}; it must start with 0 and rise."
        elif len(solver.LRS) < sum(s < (solver.MAX_ITER or solver.MAX_EPOCH) for s in solver.STEPS):
            yield "SOLVER.LRS needs a factor for each entry of SOLVER.STEPS that the run reaches."
    for key, second, least in (("LR_MULTIPLIERS", "factor", 0), ("FREEZE", "steps", -1)):
        for entry in solver[key]:
            match entry:
                case [str(), int() | float() as amount] if amount >= least:
                    pass
                case _:
                    form = f"[module name, {second} from {least}]"
                    yield f"SOLVER.{key} holds {entry!r}; each entry is {form}."
