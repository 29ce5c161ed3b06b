"""Write a model as ONNX or for torch.export, for any batch size, and check it."""

import os
from collections.abc import Sequence

from slowvid.cli.arguments import parse_args
from slowvid.cli.model_arguments import check_overrides, model_parser, overrides_of
from slowvid.cli.printing import say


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
    args = parse_args(parser, argv)
    if not args.out.endswith((".onnx", ".pt2")):
        parser.error("--out must end in .onnx or .pt2")
    check_overrides(args)

    from slowvid.inference.exporting import check_export_path, export
    from slowvid.tasks.loaded_model import load_trained

    check_export_path(args.out, inputs=[args.checkpoint, args.cfg])
    trained = load_trained(args.checkpoint, args.cfg, overrides_of(args, reads_videos=False))
    say(f"Using {trained.title}.", to_stderr=True)
    say(export(trained, args.out, args.features, args.pathways))
