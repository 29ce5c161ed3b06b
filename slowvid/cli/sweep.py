"""Train every combination of some options' values with several seeds, and rank the settings."""

import os
import shlex
import traceback
from collections.abc import Sequence

from slowvid.cli import run
from slowvid.cli.arguments import config_parser, parse_args, positive_int
from slowvid.cli.printing import say
from slowvid.cli.series import SeriesProgress, check_series_config, claim_folder, start_or_resume
from slowvid.config.grid import split_grid
from slowvid.config.spelling import check_job_spelling
from slowvid.runs.files import SWEEP, SWEEP_TABLE_FILE
from slowvid.utils.errors import UserError, safe_message, some_of
from slowvid.utils.logging import buffered_log_records


def main(argv: Sequence[str]) -> None:
    parser = config_parser("sweep", __doc__)
    add = parser.add_argument
    add(
        "--grid",
        action="append",
        nargs="+",
        default=[],
        metavar=("KEY", "VALUE"),
        help="an option and its values to try; may be given several times",
    )
    add("--seeds", type=positive_int, default=1, metavar="N", help="runs of each setting")
    add("--rank-by", default="", metavar="FIELD", help="default: TRAIN.BEST_METRIC, or the error")
    add("--rank-mode", choices=("min", "max"), help="whether the field is best low or high")
    args = parse_args(parser, argv)
    if not args.grid and args.seeds == 1:
        parser.error("give --grid, or --seeds above 1")
    grid, overrides_after_grid = split_grid(args.grid)
    overrides = [*args.overrides, *overrides_after_grid]
    first_setting = [word for key, values in grid.items() for word in (key, values[0])]
    check_job_spelling(args.cfg, [*overrides, *first_setting])

    from slowvid.engine.sweep.grid import plan_runs
    from slowvid.engine.sweep.ranking import choose_ranking
    from slowvid.engine.sweep.runs import SweepFolder
    from slowvid.report.sweep_table import SweepTable

    # Every config is checked before the first run. Each run prints its own warnings later.
    with buffered_log_records():
        runs = plan_runs(grid, args.seeds, overrides, lambda words: run.load(args.cfg, words, {}))
    for planned in runs:
        check_series_config(planned.cfg, "sweep")
    cfg = runs[0].sweep_cfg

    failed, table = [], None
    with claim_folder(cfg, "sweep", SWEEP):
        folder = SweepFolder(cfg, runs)
        progress = SeriesProgress("Run", len(runs))
        for number, planned in enumerate(runs, start=1):
            if folder.can_skip(planned):
                title = f"Run {number} of {len(runs)}: {planned.name}"
                say(f"{title} has finished before.", to_stderr=True)
                continue
            progress.announce(number, planned.name)
            folder.prepare(planned)
            try:
                start_or_resume(args.cfg, planned.overrides)
            except (Exception, SystemExit) as error:
                # One setting may diverge or run out of memory, which says nothing of the others.
                if _was_stopped(error) or folder.has_finished_before(planned):
                    raise
                _show(error)
                failed.append(planned.name)
                continue
            if cfg.SHARD_ID == 0:
                folder.record_results(planned)
                ranking = choose_ranking(*folder.first_results(), args.rank_by, args.rank_mode)
                table = SweepTable(folder.results_by_setting(), ranking.column, ranking.mode)
                table.write(cfg.OUTPUT_DIR)
    if table is not None:
        table.show()
        say(f"Wrote {os.path.join(cfg.OUTPUT_DIR, SWEEP_TABLE_FILE)}, and the same as sweep.tex.")
        say(f"See the results: {shlex.join(['slowvid', 'report', cfg.OUTPUT_DIR])}")
    if failed:
        raise UserError(
            f"{len(failed)} of {len(runs)} runs failed, so their settings have no rank: "
            f"{some_of(failed)}. The same command tries them again."
        )


def _was_stopped(error: BaseException) -> bool:
    """Tell whether a run ended because of a signal, which is meant for the whole sweep."""
    return isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128


def _show(error: BaseException) -> None:
    if isinstance(error, UserError):
        say(safe_message(f"error: {error}"), to_stderr=True)
    elif not isinstance(error, SystemExit):  # Otherwise the ranks have printed their error.
        traceback.print_exception(error)
