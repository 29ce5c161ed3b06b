"""Average the weights of runs that were fine-tuned from the same model (a model soup)."""

import os
from collections.abc import Sequence

from slowvid.cli.arguments import parse_args
from slowvid.cli.help import CommandParser
from slowvid.cli.printing import say


def main(argv: Sequence[str]) -> None:
    parser = CommandParser("average", __doc__)
    add = parser.add_argument
    add("checkpoints", nargs="+", metavar="CHECKPOINT", help="a run's folder, or one of its files")
    add(
        "--out",
        required=True,
        type=os.path.expanduser,
        metavar="FILE",
        help="a .pyth file",
    )
    args = parse_args(parser, argv)
    if len(args.checkpoints) < 2:
        parser.error("name two checkpoints or more")

    from slowvid.inference.averaging import average

    result = average(args.checkpoints, args.out)
    say("\n  ".join([f"Wrote {args.out}, the mean of:", *result.sources]))
    if result.needs_thresholds:
        say(
            "Their thresholds do not hold for the mean. To choose new ones, give a run's command "
            f"a new OUTPUT_DIR, and add TRAIN.ENABLE False TEST.CHECKPOINT_FILE_PATH {args.out}."
        )
