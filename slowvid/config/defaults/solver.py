"""Optimizer and learning rate schedule options."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import at_least, between, finite
from slowvid.config.schema import optional
from slowvid.utils.plugins import registry_name

CONFIG_DEFAULTS: dict[str, Any] = {
    "SOLVER": {
        # The number of epochs to train for.
        "MAX_EPOCH": 300,
        # If above 0, train for this many steps instead of MAX_EPOCH. STEPS then counts steps too.
        "MAX_ITER": 0,
        # Gradient accumulation: split each rank's batch into this many micro-batches, to save
        # memory. Batch norm, mixup and contrastive negatives then see one micro-batch at a time.
        "ACCUM_STEPS": 1,
        # If above 0, keep an exponential moving average of the main network's weights with this
        # decay. The average is evaluated and saved.
        "EMA_DECAY": 0.0,
        # For a task with several networks, such as a GAN: under each network's name go the SOLVER
        # options in which it differs.
        "NETS": {},
        # The optimizer: the name of any class in torch.optim, such as "sgd", "adamw" or "muon", or
        # of one that you registered.
        "OPTIMIZING_METHOD": "sgd",
        # Further keyword arguments of the optimizer, such as {eps: 1e-6}.
        "OPTIMIZER_ARGS": {},
        # The momentum of SGD.
        "MOMENTUM": 0.9,
        # The dampening of SGD's momentum.
        "DAMPENING": 0.0,
        # Use Nesterov momentum in SGD.
        "NESTEROV": True,
        # The betas of Adam and AdamW.
        "BETAS": [0.9, 0.999],
        # The weight decay.
        "WEIGHT_DECAY": 1e-4,
        # Exempt biases and other one-dimensional parameters from weight decay.
        "ZERO_WD_1D_PARAM": False,
        # Use LARS with SGD: scale each weight tensor's update by the ratio of its norm to its
        # gradient's norm.
        "LARS_ON": False,
        # Clip each gradient element to this absolute value.
        "CLIP_GRAD_VAL": optional(float),
        # Clip the gradient to this L2 norm. It cannot be combined with CLIP_GRAD_VAL.
        "CLIP_GRAD_L2NORM": optional(float),
        # The base learning rate, which the schedule scales.
        "BASE_LR": 0.1,
        # Multiply all learning rates by the number of machines.
        "BASE_LR_SCALE_NUM_SHARDS": False,
        # The learning rate schedule: "cosine", "linear", "steps_with_relative_lrs", "constant", or
        # one that you registered.
        "LR_POLICY": "cosine",
        # The final learning rate of the cosine schedule.
        "COSINE_END_LR": 0.0,
        # Start the cosine schedule only after the warm-up.
        "COSINE_AFTER_WARMUP": False,
        # The final learning rate of the linear schedule, which starts to fall after the warm-up.
        "LINEAR_END_LR": 0.0,
        # The epochs at which the step schedule changes the learning rate.
        "STEPS": [],
        # The factors of the step schedule: from epoch STEPS[i] on, the learning rate is BASE_LR
        # times LRS[i].
        "LRS": [],
        # The length of the linear learning rate warm-up, in epochs.
        "WARMUP_EPOCHS": 0.0,
        # The length of the warm-up in steps. With MAX_ITER, use this instead of WARMUP_EPOCHS.
        "WARMUP_ITERS": 0,
        # The learning rate at the start of the warm-up. None means 0.01 if BASE_LR is above 0.01,
        # and otherwise a tenth of BASE_LR.
        "WARMUP_START_LR": optional(float),
        # Layer-wise learning rate decay: going down from the head, each layer's learning rate is
        # this fraction of the one above it.
        "LAYER_DECAY": 1.0,
        # [module name, factor] pairs that multiply the learning rate of those modules. Names may
        # hold shell wildcards, and the first match counts.
        "LR_MULTIPLIERS": [],
        # [module name, steps] pairs. Each module is frozen for that many steps at the start, or for
        # the whole run with -1.
        "FREEZE": [],
        # Keep frozen layers in eval mode: the batch norms that FREEZE covers, and any module that a
        # task builds in eval mode without trainable parameters. False lets their batch norm
        # statistics adapt.
        "FROZEN_LAYERS_EVAL": True,
    },
    # The weight decay of the batch norm parameters.
    "BN": {"WEIGHT_DECAY": 0.0},
}

_JOB_WIDE_OPTIONS = ("MAX_EPOCH", "MAX_ITER", "ACCUM_STEPS", "EMA_DECAY", "NETS")


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid option in `SOLVER` and its per-network blocks."""
    yield from at_least(cfg, 1, "SOLVER.MAX_EPOCH", "SOLVER.ACCUM_STEPS")
    yield from at_least(cfg, 0, "SOLVER.MAX_ITER", "BN.WEIGHT_DECAY")
    yield from between(cfg, 0, 1, "SOLVER.EMA_DECAY")
    shared_problems = list(_check_optimizer(cfg))
    yield from shared_problems
    for name, block in cfg.SOLVER.NETS.items():
        for key in set(block) & set(_JOB_WIDE_OPTIONS):
            yield f"SOLVER.NETS.{name} sets {key}, which belongs to the whole job. Move it out."
        network_cfg = CfgNode({"SOLVER": {**cfg.SOLVER, **block}})
        for problem in _check_optimizer(network_cfg):
            if problem not in shared_problems:
                yield f"For {name}: {problem}"


def _check_optimizer(cfg: CfgNode) -> Iterator[str]:
    """Check the options of one network's optimizer and schedule."""
    solver = cfg.SOLVER
    method, policy = registry_name(solver.OPTIMIZING_METHOD), registry_name(solver.LR_POLICY)
    schedule_keys = (
        *("BASE_LR", "COSINE_END_LR", "LINEAR_END_LR"),
        *("WARMUP_START_LR", "WARMUP_EPOCHS", "WARMUP_ITERS"),
    )
    optimizer_keys = ("MOMENTUM", "WEIGHT_DECAY", "CLIP_GRAD_VAL", "CLIP_GRAD_L2NORM")
    yield from at_least(cfg, 0, *(f"SOLVER.{key}" for key in (*schedule_keys, *optimizer_keys)))
    factor_keys = ("MOMENTUM", "WEIGHT_DECAY", "GAMMA", "LRS", "LR_MULTIPLIERS")
    yield from finite(cfg, *(f"SOLVER.{key}" for key in (*schedule_keys, *factor_keys)))
    valid_betas = [beta for beta in solver.BETAS if not isinstance(beta, list) and 0 <= beta < 1]
    if not len(solver.BETAS) == len(valid_betas) == 2:
        yield f"SOLVER.BETAS is {solver.BETAS}; it must be two numbers from 0 to below 1."
    if method == "sgd" and solver.NESTEROV and solver.DAMPENING:
        yield "SOLVER.DAMPENING needs SOLVER.NESTEROV False."
    if solver.LARS_ON and method != "sgd":
        yield "SOLVER.LARS_ON needs SOLVER.OPTIMIZING_METHOD sgd."
    yield from between(cfg, 0, 1, "SOLVER.LAYER_DECAY", "SOLVER.DAMPENING")
    if solver.CLIP_GRAD_VAL and solver.CLIP_GRAD_L2NORM:
        yield "Set SOLVER.CLIP_GRAD_VAL or SOLVER.CLIP_GRAD_L2NORM, not both."
    if solver.WARMUP_EPOCHS and solver.MAX_ITER:
        yield "With SOLVER.MAX_ITER, set SOLVER.WARMUP_ITERS, and SOLVER.WARMUP_EPOCHS 0."
    elif solver.WARMUP_ITERS and solver.WARMUP_EPOCHS:
        yield "The warm-up has two lengths. Set SOLVER.WARMUP_EPOCHS 0, or SOLVER.WARMUP_ITERS 0."
    if solver.WARMUP_ITERS and not solver.MAX_ITER and cfg.MULTIGRID.LONG_CYCLE:
        yield (
            "With MULTIGRID.LONG_CYCLE, epochs differ in their number of steps. Give the warm-up "
            "in SOLVER.WARMUP_EPOCHS, and set SOLVER.WARMUP_ITERS 0."
        )
    if policy in ("cosine", "linear") and solver[f"{policy.upper()}_END_LR"] > solver.BASE_LR:
        yield f"SOLVER.{policy.upper()}_END_LR must not be above SOLVER.BASE_LR."
    if policy == registry_name("steps_with_relative_lrs"):
        run_length = solver.MAX_ITER or solver.MAX_EPOCH
        if not all(type(value) in (int, float) for value in solver.STEPS + solver.LRS):
            yield "SOLVER.STEPS and SOLVER.LRS must be lists of numbers."
        elif min(solver.LRS, default=0) < 0:
            yield f"SOLVER.LRS is {solver.LRS}; a learning rate cannot be below 0."
        elif solver.STEPS[:1] != [0] or sorted(solver.STEPS) != solver.STEPS:
            yield f"SOLVER.STEPS is {solver.STEPS}; it must start with 0 and rise."
        elif len(solver.LRS) < len([step for step in solver.STEPS if step < run_length]):
            yield "SOLVER.LRS needs a factor for each entry of SOLVER.STEPS that the run reaches."
    for key, amount_name, least in (("LR_MULTIPLIERS", "factor", 0), ("FREEZE", "steps", -1)):
        for entry in solver[key]:
            match entry:
                case [str(), int() | float() as amount] if amount >= least:
                    pass
                case _:
                    form = f"[module name, {amount_name} from {least}]"
                    yield f"SOLVER.{key} holds {entry!r}; each entry is {form}."
