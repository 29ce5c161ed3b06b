"""Decode every frame of a data set, summarise it, and list what is wrong with it."""

import os
from collections.abc import Sequence

from slowvid.cli.arguments import config_of, parse_args, video_parser
from slowvid.cli.printing import say
from slowvid.utils.errors import UserError


def main(argv: Sequence[str]) -> None:
    parser = video_parser("check", __doc__)
    parser.add_argument("--out", metavar="FOLDER", help="default: OUTPUT_DIR/check")
    args = parse_args(parser, argv)
    cfg = config_of(args)

    from slowvid.data_tools.check import check_dataset
    from slowvid.runs.files import provisional_splits

    folder = args.out or os.path.join(cfg.OUTPUT_DIR, "check")
    with provisional_splits(cfg.OUTPUT_DIR):
        report = check_dataset(cfg, folder, args.workers, args.timeout)
        say(report.text)
        if report.num_problems:
            raise UserError(f"Found {report.num_problems} problem(s), listed above.")
    say("Every video is readable.")
