"""Copy a data set into MP4 files that are fast to sample. Run it again to resume."""

import shlex
from collections.abc import Sequence

from slowvid.cli.arguments import config_of, parse_args, video_parser
from slowvid.cli.printing import say
from slowvid.utils.errors import UserError


def main(argv: Sequence[str]) -> None:
    parser = video_parser("prepare", __doc__)
    parser.add_argument("--out", required=True, metavar="FOLDER", help="a new folder for the copy")
    parser.add_argument(
        "--short-side",
        type=int,
        metavar="PIXELS",
        help="shrink larger frames to this; 0 keeps their size (default: what the config needs)",
    )
    parser.add_argument("--crf", type=int, default=23, help="1 to 51; lower is better and larger")
    args = parse_args(parser, argv)
    if not 1 <= args.crf <= 51 or (args.short_side or 0) < 0:
        parser.error("--crf is from 1 to 51, and --short-side is 0 or more")
    cfg = config_of(args)

    from slowvid.data_tools.encoder import VideoEncoder
    from slowvid.data_tools.prepare import prepare_dataset
    from slowvid.datasets.pipeline import decoding_short_side
    from slowvid.runs.files import provisional_splits

    short_side = decoding_short_side(cfg) if args.short_side is None else args.short_side
    encoder = VideoEncoder(short_side, args.crf, cfg.DATA.TARGET_FPS)
    with provisional_splits(cfg.OUTPUT_DIR):
        outcome = prepare_dataset(cfg, args.out, encoder, args.workers, args.timeout)
    say(f"Encoded {outcome.encoded} video(s), and kept {outcome.reused} from an earlier run.")
    say(f"To use the copy, add: {shlex.join(outcome.overrides)}")
    if outcome.failed:
        causes = "".join(f"\n  {path}: {cause}" for path, cause in outcome.failed)
        raise UserError(f"The copy's lists leave out {len(outcome.failed)} unreadable:{causes}")
