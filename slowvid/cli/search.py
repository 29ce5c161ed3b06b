"""Rank the videos or windows of an `extract` folder by similarity to a sentence or video."""

import os
from collections.abc import Sequence

from slowvid.cli.arguments import parse_args, positive_int
from slowvid.cli.help import CommandParser
from slowvid.cli.model_arguments import add_overrides, check_overrides, overrides_of
from slowvid.cli.printing import say
from slowvid.utils.errors import UserError


def main(argv: Sequence[str]) -> None:
    parser = CommandParser("search", __doc__)
    add = parser.add_argument
    add("features", type=os.path.expanduser, help="a folder that `slowvid extract` wrote")
    add("query", help="a sentence in quotes, or a video")
    add("--top", type=positive_int, default=10, metavar="K", help="how many to list (default: 10)")
    add("--model", default="", help="for a video: the folder's model, if it has moved")
    add("--cfg", default="", metavar="FILE", help="for a video: as `extract` had it")
    add_overrides(parser)
    args = parse_args(parser, argv)
    check_overrides(args)

    from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
    from slowvid.inference.search import FeatureFolder
    from slowvid.utils.files import is_file, is_folder

    folder, path = FeatureFolder(args.features), os.path.expanduser(args.query)
    # Without a slash, "fight" is a sentence even if there is a class folder of that name.
    is_frame_folder = os.sep in path and is_folder(path)
    has_video_extension = os.path.splitext(path)[1].lower() in VIDEO_EXTENSIONS
    if is_frame_folder or is_file(path) or has_video_extension:
        query = folder.embed_video(path, args.model, args.cfg, overrides_of(args))
    elif args.model or args.cfg or args.opts or not args.query.strip():
        raise UserError(f"There is no video {args.query!r}, and a sentence takes no other option.")
    else:
        query = folder.embed_sentence(args.query)
    for video, start, end, similarity in folder.nearest(query, args.top):
        say(f"{similarity:.3f}  {video}  {start}-{end} s")
