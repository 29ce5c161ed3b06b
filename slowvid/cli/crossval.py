"""Train a model for each fold, and score every video with the model that did not train on it."""

from collections.abc import Sequence

from slowvid.cli import run
from slowvid.cli.arguments import config_parser, parse_args, positive_int
from slowvid.cli.printing import say
from slowvid.cli.series import SeriesProgress, check_series_config, claim_folder, start_or_resume
from slowvid.config import CfgNode, with_classes
from slowvid.config.spelling import check_job_spelling
from slowvid.config.tasks import task_traits
from slowvid.utils.errors import UserError


def main(argv: Sequence[str]) -> None:
    parser = config_parser("crossval", __doc__)
    parser.add_argument(
        "--folds",
        type=positive_int,
        default=5,
        metavar="K",
        help="the number of folds (default: 5)",
    )
    parser.add_argument("--final", action="store_true", help="then fit one model on all the videos")
    args = parse_args(parser, argv)
    if args.folds < 2:
        parser.error("--folds must be at least 2")
    check_job_spelling(args.cfg, args.overrides)

    from slowvid.cli.conclusion import show_conclusion
    from slowvid.datasets.catalog.stratified_split import SplitRule
    from slowvid.engine.crossval.folds import all_videos, test_folds, write_fold
    from slowvid.engine.crossval.output import provisional_lists
    from slowvid.engine.crossval.pooling import pool
    from slowvid.engine.result_table import show_result, without_leak_notes
    from slowvid.models.spec import with_model_input
    from slowvid.runs.files import CROSS_VALIDATION, final_folder, fold_folder

    cfg = run.load(args.cfg, args.overrides, {})
    _check_config(cfg)
    folders = [fold_folder(cfg.OUTPUT_DIR, number) for number in range(1, args.folds + 1)]
    with (
        claim_folder(cfg, "crossval", CROSS_VALIDATION),
        provisional_lists(cfg.OUTPUT_DIR, folders),
    ):
        videos, data = all_videos(cfg), cfg.DATA
        val_fraction = data.VAL_FRACTION if cfg.TRAIN.EVAL_PERIOD else 0.0
        rule = SplitRule(val_fraction, 0, data.SPLIT_SEED)
        folds = test_folds(videos.rows, args.folds, data.SPLIT_SEED)
        overrides_by_fold = [
            write_fold(folder, videos, tested, rule)
            for folder, tested in zip(folders, folds, strict=True)
        ]
        progress = SeriesProgress("Fold", args.folds)
        for number, fold_overrides in enumerate(overrides_by_fold, start=1):
            progress.announce(number)
            start_or_resume(args.cfg, [*args.overrides, *fold_overrides])
        if cfg.SHARD_ID == 0:
            pooled_cfg = with_model_input(with_classes(cfg, videos.class_names))
            record = pool(pooled_cfg, folders, videos.has_groups)
            title = f"Result on {record['num_videos']} videos in {args.folds} folds"
            say("")
            with without_leak_notes():
                show_result(pooled_cfg, title, record)
    if args.final:
        say("\nThe final model, on all the videos.", to_stderr=True)
        final = final_folder(cfg.OUTPUT_DIR)
        if not _chooses_on_validation(cfg):
            rule = rule._replace(val_fraction=0)
        with provisional_lists(cfg.OUTPUT_DIR, [final]):
            final_overrides = write_fold(final, videos, set(), rule)
            if not rule.val_fraction:
                final_overrides += ["TRAIN.EVAL_PERIOD", "0", "METRICS_BY", "[]"]
            start_or_resume(args.cfg, [*args.overrides, *final_overrides, "TEST.ENABLE", "False"])
    if cfg.SHARD_ID == 0:
        show_conclusion(cfg, model_folder=final if args.final else "")


def _check_config(cfg: CfgNode) -> None:
    check_series_config(cfg, "crossval")
    if not task_traits(cfg).can_cross_validate or cfg.DATA.MULTI_LABEL:
        raise UserError(
            "crossval is for single-label classification, several heads and regression."
        )
    if (
        not (cfg.TRAIN.ENABLE and cfg.TEST.ENABLE)
        or cfg.TEST.CHECKPOINT_FILE_PATH
        or cfg.TEST.MAX_SAMPLES
    ):
        raise UserError(
            "crossval trains on each fold and tests all of it. Leave TRAIN.ENABLE, TEST.ENABLE, "
            "TEST.CHECKPOINT_FILE_PATH and TEST.MAX_SAMPLES unset."
        )


def _chooses_on_validation(cfg: CfgNode) -> bool:
    """Tell whether a run needs validation to choose its checkpoint, thresholds or head."""
    num_heads = len(cfg.PROBE.LR_FACTORS) * len(cfg.PROBE.DECAY_FACTORS)
    return bool(cfg.TRAIN.BEST_METRIC or cfg.TRAIN.THRESHOLD_BY or num_heads > 1)
