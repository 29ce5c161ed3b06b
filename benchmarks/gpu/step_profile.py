"""Show where one step's time goes: by kind of kernel, on the host, and in exchanges between ranks.

On a CPU, torch's operators take the place of the GPU's kernels.
"""

import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from unittest import mock

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity

from benchmarks.gpu.processes import Job, common_parser, compiling_with, parse, written_setup
from benchmarks.gpu.speed import Row, build, chosen_rows
from benchmarks.gpu.variants import OURS, variant_named
from benchmarks.gpu.workloads import Setup
from slowvid.engine.bench import seconds_per_call
from slowvid.utils import distributed as du
from slowvid.utils.machine import usable_cores
from slowvid.utils.outputs import set_aside

#: A kernel is of the first kind whose pattern is found in its name.
KINDS = {
    "fused by Inductor": r"^triton_",
    "communication": r"nccl|gloo|c10d",
    "memory format": r"nchwToNhwc|nhwcToNchw|nhwcAddPadding|tensorTransform|convertTensor",
    "attention": r"attention|flash|fmha|sdpa",
    "batch norm": r"batch_?norm|\bbn_",
    "layer norm": r"layer_?norm|GammaBeta",
    "depthwise convolution": r"depthwise|grouped_direct|_c1_k1_",
    "convolution": r"conv(?!ert)|fprop|dgrad|wgrad",
    "matrix product": r"gemm|gemv|nvjet|cublas|::(add|b)?mm$",
    "pooling": r"pool",
    "optimizer and gradient norms": r"multi_tensor|foreach|_fused_",
    "copies and casts": r"memcpy|memset|copy|::cat$|fill",
    "reductions": r"reduce|softmax|::(sum|mean)$",
    "elementwise": r"elementwise|::(add|mul|div|sub|clamp|threshold|silu|gelu|sigmoid)",
}
_LAUNCH = re.compile(r"cu(da)?(LaunchKernel|GraphLaunch|MemcpyAsync|MemsetAsync)")
#: Where `train_epoch` exchanges flags with the other ranks, in order.
EXCHANGES = ("before the forward pass", "before the backward pass", "before the update")
_PROFILED_STEPS = 3
_SLOWEST_SHOWN = 8


class Kernel(NamedTuple):
    name: str
    milliseconds: float


def kind_of(name: str) -> str:
    kinds = (kind for kind, pattern in KINDS.items() if re.search(pattern, name, re.IGNORECASE))
    return next(kinds, "other")


def kernels_in(events: Iterable, on_gpu: bool) -> list[Kernel]:
    """Return what ran on the device, from the events of torch's profiler."""
    if not on_gpu:
        operators = (event for event in events if event.name.startswith("aten::"))
        return [Kernel(event.name, event.self_cpu_time_total / 1000) for event in operators]
    # An annotation, such as that of the optimizer's step, spans kernels that are listed too.
    return [
        Kernel(event.name, event.time_range.elapsed_us() / 1000)
        for event in events
        if event.device_type == DeviceType.CUDA and not event.is_user_annotation
    ]


def describe(kernels: Sequence[Kernel], launches: int, steps: int, step_ms: float) -> str:
    """Return the report on one step of `step_ms`, from the kernels and launches of `steps`."""
    by_kind, by_name, counts = Counter(), Counter(), Counter()
    for name, milliseconds in kernels:
        by_kind[kind_of(name)] += milliseconds / steps
        by_name[name] += milliseconds / steps
        counts[kind_of(name)] += 1 / steps
    busy_ms = by_kind.total()
    lines = [
        f"A step takes {step_ms:.1f} ms, and its {len(kernels) / steps:.0f} kernels "
        f"{busy_ms:.1f} ms. The host's share, in which no kernel runs, is "
        f"{max(1 - busy_ms / step_ms, 0):.0%}. The host makes {launches / steps:.0f} launches.",
        "",
        "| Kind of kernel | ms | Share of the step | Kernels |",
        "|---|---|---|---|",
    ]
    for kind, milliseconds in by_kind.most_common():
        share = milliseconds / step_ms
        lines.append(f"| {kind} | {milliseconds:.2f} | {share:.0%} | {counts[kind]:.0f} |")
    lines += ["", "The slowest kernels:", ""]
    for name, milliseconds in by_name.most_common(_SLOWEST_SHOWN):
        lines.append(f"- {milliseconds:.2f} ms, {kind_of(name)}: `{name[:120]}`")
    return "\n".join(lines)


def profile_step(setup: Setup, row: Row, steps: int) -> str:
    """Time the step without the profiler, which slows the host down, and then profile it."""
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if setup.on_gpu else [])]
    with variant_named(row.variant).active(), compiling_with(setup.compiler):
        alone = build(setup, row).steps_alone()
        step_ms = 1000 * seconds_per_call(lambda: next(alone), steps, warm_up=min(steps, 5))
        profiled_steps = min(steps, _PROFILED_STEPS)
        with torch.profiler.profile(activities=activities) as profiler:
            seconds_per_call(lambda: next(alone), profiled_steps, warm_up=0)
    events = profiler.events()
    kernels = kernels_in(events, setup.on_gpu)
    if not kernels:
        raise RuntimeError("The profiler has recorded no kernel.")
    launches = sum(bool(_LAUNCH.match(event.name)) for event in events)
    return describe(kernels, launches if setup.on_gpu else len(kernels), profiled_steps, step_ms)


def time_exchanges_in_steps(setup: Setup, row: Row, steps: int) -> str:
    """Report how long rank 0's host spends in each exchange, which includes waiting for a rank."""
    seconds: list[float] = []
    all_reduce_flags = du.all_reduce_flags

    def timed_exchange(flags: Sequence[int]) -> list[int]:
        start = time.perf_counter()
        maxima = all_reduce_flags(flags)
        seconds.append(time.perf_counter() - start)
        return maxima

    with variant_named(row.variant).active(), compiling_with(setup.compiler):
        alone = build(setup, row).steps_alone()
        for _ in range(min(steps, 5)):
            next(alone)
        by_step = []
        with mock.patch.object(du, "all_reduce_flags", timed_exchange):

            def step() -> None:
                seconds.clear()
                next(alone)
                by_step.append(seconds[: len(EXCHANGES)])  # A step that logs makes more.

            step_ms = 1000 * seconds_per_call(step, steps, warm_up=0)
    lines = [f"A step takes {step_ms:.1f} ms.", "", "| Exchange | Median ms |", "|---|---|"]
    for name, times in zip(EXCHANGES, zip(*by_step, strict=True), strict=True):
        lines.append(f"| {name} | {1000 * statistics.median(times):.3f} |")
    return "\n".join(lines)


def time_exchange_alone(count: int = 200) -> str:
    """Report the cost of an exchange when no rank is late."""
    seconds = []
    for _ in range(count):
        start = time.perf_counter()
        du.raise_if_any_rank_failed()
        seconds.append(time.perf_counter() - start)
    median = 1000 * statistics.median(seconds)
    return f"One exchange takes {median:.3f} ms (the median of {count}), and a step has three."


def main(argv: Sequence[str] | None = None) -> None:
    parser = common_parser(__doc__)
    parser.add_argument("--variants", nargs="+", default=[OURS], help="those of the benchmark")
    parser.add_argument("--batch-sizes", nargs="+", type=int, help="default: 8, or 2 as a toy")
    args = parse(parser, argv)
    sizes = args.batch_sizes or ([8] if args.on_gpu and not args.toy else [2])
    rows = chosen_rows(parser, args, sizes)
    log, backend = args.out / "profile.log", "nccl" if args.on_gpu else "gloo"
    failed = False
    path = str(args.out / "profile.md")
    with set_aside([path]), written_setup(args) as setup, open(path, "w") as report:

        def section(title: str, function, arguments: tuple, ranks: int, backend: str) -> None:
            nonlocal failed
            outcome = Job(function, arguments, log, ranks, backend).wait(args.deadline)
            failed |= outcome.failed
            for file in (report, sys.stdout):
                print(f"## {title}\n\n{outcome.result or outcome.reason}\n", file=file, flush=True)

        for row in rows:
            title = f"{row.workload}, {row.variant}, batch {row.batch_size}, on {args.device_name}"
            ranks = variant_named(row.variant).ranks
            section(title, profile_step, (setup, row, args.steps), ranks, backend)
        # A single rank has nobody to exchange flags with.
        for ranks in (2, 4, 8):
            if ranks <= max(usable_cores(), 2):
                title = f"The gloo exchange alone, between {ranks} ranks of this machine"
                section(title, time_exchange_alone, (), ranks, "gloo")
        if trained := [name for name in args.workloads if setup.workload(name).config]:
            arguments = (setup, Row(trained[0], min(sizes), OURS), args.steps)
            title = f"The gloo exchanges in a step of {trained[0]}, on 2 ranks"
            if args.on_gpu and torch.cuda.device_count() < 2:
                title += " that share one GPU"
            section(title, time_exchanges_in_steps, arguments, 2, backend)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
