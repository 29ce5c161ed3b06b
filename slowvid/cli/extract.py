"""Write the features of videos, or of windows along them. Run it again to resume."""

import os
from collections.abc import Sequence

from slowvid.cli.arguments import add_worker_arguments, parse_args
from slowvid.cli.model_arguments import (
    add_video_arguments,
    check_overrides,
    model_parser,
    overrides_of,
    single_crop,
)
from slowvid.cli.printing import say
from slowvid.utils.errors import UserError
from slowvid.utils.machine import usable_cores

_MAX_DEFAULT_WORKERS = 8


def main(argv: Sequence[str]) -> None:
    parser = model_parser("extract", __doc__)
    add_video_arguments(parser)
    parser.add_argument(
        "--out",
        required=True,
        type=os.path.expanduser,
        metavar="FOLDER",
        help="the folder for the features, which may hold earlier ones of the same model",
    )
    add_worker_arguments(parser, min(usable_cores(), _MAX_DEFAULT_WORKERS))
    args = parse_args(parser, argv)
    check_overrides(args)
    crop = single_crop(args)
    if args.skip_still is not None and not (args.window or args.stride):
        raise UserError("--skip-still needs --window or --stride.")

    from slowvid.inference.extraction import MATRIX_FILE, TABLE_FILE, Extractor, overrides_of_folder
    from slowvid.inference.inputs import list_videos
    from slowvid.runtime.reader import Spacing
    from slowvid.tasks.loaded_model import load_trained

    spacing = Spacing(args.window, args.stride) if args.window or args.stride else None
    overrides = [*overrides_of_folder(args.out), *overrides_of(args)]
    trained = load_trained(args.checkpoint, args.cfg, overrides)
    say(f"Using {trained.title}.", to_stderr=True)
    extractor = Extractor(
        args.checkpoint,
        overrides,
        args.device,
        spacing,
        args.out,
        args.workers,
        crop,
        args.skip_still or 0,
    )
    outcome = extractor.run(trained, list_videos(args.videos), args.timeout)
    say(f"Extracted {outcome.extracted} video(s), and kept {outcome.reused} from an earlier run.")
    rows, width = outcome.shape
    if rows:
        matrix = os.path.join(args.out, MATRIX_FILE)
        say(f"{matrix} is {rows} x {width}, and {TABLE_FILE} beside it names its rows.")
    else:
        say(f"{MATRIX_FILE} was not written.")
    if outcome.failed:
        causes = "".join(f"\n  {path}: {cause}" for path, cause in outcome.failed.items())
        raise UserError(f"The features leave out {len(outcome.failed)} unreadable:{causes}")
