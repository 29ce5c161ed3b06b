"""Classify videos with a trained model: each as a whole, or along a timeline."""

import itertools
import os
from collections.abc import Sequence

from slowvid.cli.arguments import add_timeout, parse, positive
from slowvid.cli.model_arguments import add_video_arguments, model_parser, overrides_of
from slowvid.cli.printing import say
from slowvid.utils.errors import UserError


def main(argv: Sequence[str]) -> None:
    parser = model_parser("predict", __doc__)
    add_video_arguments(parser)
    add, path = parser.add_argument, os.path.expanduser
    add("--classes", nargs="+", metavar="TEXT", help="for a published model that reads text")
    add("--top", type=positive, metavar="K", help="how many classes to name (default: 3)")
    add("--out", type=path, default="", metavar="FILE", help="a .csv or .json file to write")
    add("--draw", type=path, default="", metavar="PATH", help="a folder or .mp4 for labelled video")
    add_timeout(parser)
    args = parse(parser, argv)
    kind = os.path.splitext(args.out)[1].lower()
    if args.out and (kind not in (".csv", ".json") or os.path.isdir(args.out)):
        parser.error("--out must be a file that ends in .csv or .json")
    if args.top and kind == ".csv" and not args.draw:
        parser.error("a CSV file has every class's score, so --top would change nothing")

    from slowvid.inference.inputs import list_videos
    from slowvid.inference.outputs import require_replaceable
    from slowvid.inference.prediction.tables import ScoreTable, is_our_csv, is_our_json
    from slowvid.inference.prediction.videos import Prediction, drawing_paths
    from slowvid.inference.viewer import Spacing, Viewer
    from slowvid.models.pretrained.source import is_published
    from slowvid.tasks import MultiLabel, Regression
    from slowvid.tasks.trained import load_trained

    if args.out:
        require_replaceable(args.out, is_our_csv if kind == ".csv" else is_our_json, "predict")
    videos = list_videos(args.videos, skip=args.draw)
    drawings = drawing_paths(videos, args.draw) if args.draw else {}
    if args.classes and not is_published(args.checkpoint):
        raise UserError("--classes needs a published model, such as microsoft/xclip-base-patch32.")
    classes = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", args.classes] if args.classes else []
    trained = load_trained(args.checkpoint, args.cfg, [*overrides_of(args), *classes])
    trained.require("scores")
    views = f"{trained.views.clips} x {trained.views.crops} views"
    say(f"Using {trained.title}, with {views}.", aside=True)
    spacing = Spacing(args.window, args.stride) if args.window or args.stride else None
    multi_label = isinstance(trained.task, MultiLabel)
    if (regression := isinstance(trained.task, Regression)) and args.top:
        raise UserError("Regression gives every target, so --top would change nothing.")
    table = ScoreTable(
        trained.class_names,
        multi_label,
        args.top or 3,
        bool(spacing),
        trained.thresholds,
        regression,
    )
    prediction = Prediction(Viewer(trained, args.device), spacing, table, drawings, args.timeout)
    results = prediction.results(videos, show_progress=bool(args.out))
    if not args.out:
        for line in table.lines(results):
            say(line)
    elif first := next(results, None):  # Without any result, an earlier file stays.
        write = table.write_csv if kind == ".csv" else table.write_json
        try:
            write(args.out, itertools.chain([first], results))
        except OSError as error:
            raise UserError(f"Cannot write {args.out}: {error.strerror}.") from None
        say(f"Wrote the results of {prediction.done} of {len(videos)} videos to {args.out}.")
    prediction.raise_what_went_wrong()
