"""Write one HTML page about a run, or about several side by side."""

import os
from collections.abc import Sequence

from slowvid.cli.arguments import parse_args
from slowvid.cli.help import CommandParser
from slowvid.cli.model_arguments import add_overrides, check_overrides, overrides_of
from slowvid.cli.printing import say
from slowvid.utils.machine import DEVICE_HELP


def main(argv: Sequence[str]) -> None:
    parser = CommandParser("report", __doc__)
    add = parser.add_argument
    add("runs", nargs="+", metavar="OUTPUT_DIR", help="the folder of a run or of a sweep")
    add("--out", type=os.path.expanduser, metavar="FILE", help="default: OUTPUT_DIR/report.html")
    mistakes_help = "how many of each test to show as clips (default: 6, as far as 5 MB allow)"
    add("--mistakes", type=int, metavar="N", help=mistakes_help)
    add("--device", help=DEVICE_HELP)
    add_overrides(parser)
    args = parse_args(parser, argv)
    if args.mistakes is not None and args.mistakes < 0:
        parser.error("--mistakes must be 0 or more")
    if args.out and not args.out.lower().endswith((".html", ".htm")):
        parser.error("--out must end in .html")
    if args.mistakes == 0 and (args.opts or args.device):
        parser.error("--opts and --device are for showing mistakes")
    check_overrides(args)

    from slowvid.report.page import write_report
    from slowvid.utils.outputs import check_outputs

    path = args.out or os.path.join(args.runs[0], "report.html")
    check_outputs([path])
    write_report(args.runs, path, args.mistakes, overrides_of(args), args.device)
    say(f"Wrote {path}.")
