"""Write a model as ONNX or for torch.export, for any batch size, and check it."""

import os
from collections.abc import Sequence

from slowvid.cli.arguments import parse_args, positive_int
from slowvid.cli.model_arguments import check_overrides, model_parser, overrides_of
from slowvid.cli.printing import say

_DEFAULT_CHECK_LIMIT = 500


def main(argv: Sequence[str]) -> None:
    parser = model_parser("export", __doc__)
    add = parser.add_argument
    add(
        "--out",
        required=True,
        type=os.path.expanduser,
        metavar="FILE",
        help="a .onnx file, or a .pt2 file for torch.export",
    )
    add("--features", action="store_true", help="give features instead of scores")
    add("--pathways", action="store_true", help="take normalised pathways instead of uint8 clips")
    add(
        "--precision",
        choices=("float32", "float16", "int8"),
        default="float32",
        help="of an ONNX file's weights; float16 halves its size, and int8 quarters it",
    )
    add(
        "--check-videos",
        nargs="+",
        default=[],
        metavar="VIDEO",
        help="files or folders on which to check float16 or int8 (default: the validation videos)",
    )
    add(
        "--check-limit",
        type=positive_int,
        metavar="N",
        help=f"check on at most this many videos (default: {_DEFAULT_CHECK_LIMIT})",
    )
    args = parse_args(parser, argv)
    if not args.out.endswith((".onnx", ".pt2")):
        parser.error("--out must end in .onnx or .pt2")
    is_small = args.precision != "float32"
    if is_small and not args.out.endswith(".onnx"):
        parser.error(f"--precision {args.precision} needs an --out that ends in .onnx")
    if not is_small and (args.check_videos or args.check_limit):
        parser.error("--check-videos and --check-limit need --precision float16 or int8")
    check_overrides(args)

    from slowvid.inference.exporting import Shrinking, check_export_path, export
    from slowvid.tasks.loaded_model import load_trained

    check_export_path(args.out, inputs=[args.checkpoint, args.cfg])
    trained = load_trained(args.checkpoint, args.cfg, overrides_of(args, reads_videos=False))
    say(f"Using {trained.title}.", to_stderr=True)
    limit = args.check_limit or _DEFAULT_CHECK_LIMIT
    shrinking = Shrinking(args.precision, args.check_videos, limit) if is_small else None
    say(export(trained, args.out, args.features, args.pathways, shrinking))
