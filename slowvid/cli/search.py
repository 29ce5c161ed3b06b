"""Rank the videos or windows of an `extract` folder by a sentence, or by likeness to a video."""

import argparse
import os
from collections.abc import Sequence

from slowvid.cli.arguments import parse, positive
from slowvid.cli.model_arguments import add_overrides, overrides_of
from slowvid.cli.printing import say
from slowvid.utils.errors import UserError


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("slowvid search", None, __doc__, allow_abbrev=False)
    add = parser.add_argument
    add("features", type=os.path.expanduser, help="a folder that `slowvid extract` wrote")
    add("query", help="a sentence in quotes, or a video")
    add("--top", type=positive, default=10, metavar="K", help="how many to list (default: 10)")
    add("--model", default="", help="for a video: the folder's model, if it has moved")
    add("--cfg", default="", metavar="FILE", help="for a video: as `extract` had it")
    add_overrides(parser)
    args = parse(parser, argv)

    from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
    from slowvid.inference.search import FeatureFolder
    from slowvid.utils.files import is_file, is_folder

    folder, path = FeatureFolder(args.features), os.path.expanduser(args.query)
    # The word "fight" is a sentence, also beside a class folder of that name.
    is_frames = os.sep in path and is_folder(path)
    if is_frames or is_file(path) or os.path.splitext(path)[1].lower() in VIDEO_EXTENSIONS:
        query = folder.embed_video(path, args.model, args.cfg, overrides_of(args))
    elif args.model or args.cfg or args.opts or not args.query.strip():
        raise UserError(f"There is no video {args.query!r}, and a sentence takes no other option.")
    else:
        query = folder.embed_sentence(args.query)
    for video, start, end, cosine in folder.nearest(query, args.top):
        say(f"{cosine:.3f}  {video}  {start}-{end} s")
