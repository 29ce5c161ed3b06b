"""Whether a job can go on when its data has no validation split or no test split."""

from yacs.config import CfgNode

from slowvid.config.origins import is_on_command_line

# Overriding one of these options asks for the split.
_OPTIONS_OF_SPLIT = {
    "val": ("TRAIN.EVAL_PERIOD", "TRAIN.BEST_METRIC", "TRAIN.PATIENCE"),
    "test": ("TEST.ENABLE",),
}


def can_do_without(cfg: CfgNode, split: str) -> bool:
    """Tell whether the job trains, and nothing in its config asks for `split` in particular."""
    if split == "train" or not cfg.TRAIN.ENABLE or cfg[split.upper()].SETS:
        return False
    if any(is_on_command_line(cfg, option) for option in _OPTIONS_OF_SPLIT[split]):
        return False
    if split == "test":
        return not (cfg.TEST.CHECKPOINT_FILE_PATH or cfg.TEST.SAVE_RESULTS_PATH)
    # The runs of a sweep, which have a summary file, are ranked by validation.
    return not (cfg.TRAIN.THRESHOLD_BY or cfg.DATA.SUMMARY_FILE)
