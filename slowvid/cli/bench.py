"""Time the data loader and the training step separately, and say which one limits the run."""

from collections.abc import Sequence

from slowvid.cli.arguments import config_parser, parse_args
from slowvid.cli.printing import say
from slowvid.config import load_config
from slowvid.utils.logging import logging_to_console
from slowvid.utils.machine import usable_cores


def main(argv: Sequence[str]) -> None:
    parser = config_parser("bench", __doc__)
    parser.add_argument("--steps", type=int, default=20, help="how many to time (default: 20)")
    parser.add_argument("--tune", action="store_true", help="find the fastest options")
    args = parse_args(parser, argv)
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    cfg = load_config(args.cfg, args.overrides)

    from slowvid.engine.bench import advise, measure
    from slowvid.engine.cluster.gpus import with_gpu_count
    from slowvid.engine.cluster.process_group import check_gpus
    from slowvid.engine.tuning import as_overrides, tune

    with logging_to_console():
        cfg = with_gpu_count(cfg)
    check_gpus(cfg.NUM_GPUS)
    if args.tune:
        overrides = [*args.overrides, "NUM_GPUS", cfg.NUM_GPUS]
        options = tune(args.cfg, overrides, args.steps, usable_cores(), say)
        advice = " ".join(as_overrides(options))
        say(f"Set: {advice}" if options else "No choice is faster than the config's.")
        return
    loader_throughput, step_throughput = measure(cfg, args.steps)
    print(f"Loader alone: {loader_throughput:.1f} samples/s on this machine")
    print(
        f"Model alone:  {step_throughput:.1f} samples/s, from one rank's step without communication"
    )
    print("\n".join(advise(cfg, loader_throughput, step_throughput, usable_cores())))
