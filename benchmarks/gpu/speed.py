"""Time five workloads in slowvid, in two baselines, and with each candidate for more speed.

The most telling rows run first. Each is printed and saved as it ends, so a run that is out of time
loses only the row in progress, and --resume goes on from there.
"""

import contextlib
import itertools
import json
import resource
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.gpu import ours, peers
from benchmarks.gpu.processes import (
    OUT_OF_TIME,
    Job,
    PartlyMeasured,
    common_parser,
    compiling_with,
    device_of_rank,
    parse,
    written_setup,
)
from benchmarks.gpu.variants import OURS, PEER, PLAIN, VARIANTS, variant_named
from benchmarks.gpu.workloads import CUSTOM, Setup
from slowvid.config import with_keys
from slowvid.engine.bench import seconds_per_call
from slowvid.utils import distributed as du
from slowvid.utils.machine import usable_cores
from slowvid.utils.outputs import set_aside

#: These workloads and variants run first, at the smallest batch: the aims and the likeliest gains.
MOST_TELLING = (
    *(("slowfast", PLAIN), ("slowfast", OURS), ("slowfast", "captured")),
    *(("x3d", PLAIN), ("x3d", OURS), ("x3d", "depthwise-native")),
    *(("frozen", PLAIN), ("frozen", OURS)),
    *(("slowfast", PEER), ("slowfast", "compiled-graphs")),
    *(("x3d", PEER), ("x3d", "compiled-graphs")),
)
_FILE_COLUMNS = ("original", "prepared")
_ALWAYS_FROM_FILES = (OURS, PLAIN, PEER)
_HEADER = (
    "| Workload | Batch | Variant | Step alone | Against plain | Against ours | From files "
    "| From a prepared copy | Waiting for that copy | Peak GiB |\n" + "|---" * 10 + "|"
)


class Row(NamedTuple):
    workload: str
    batch_size: int
    variant: str


def plan_rows(workloads: Sequence[str], sizes: Sequence[int], variants: Sequence[str]) -> list[Row]:
    """Return the rows in the order in which they run.

    `MOST_TELLING` comes first. Then each batch size has its quick rows, and after them those that
    compile. slowvid's own row at the next size runs early, as it tells host time from kernel time.
    """
    rows = [
        Row(workload, size, variant)
        for size, variant, workload in itertools.product(sorted(sizes), variants, workloads)
        if workload in variant_named(variant).workloads or (workload == CUSTOM and variant != PEER)
    ]

    def priority(row: Row) -> tuple[int, ...]:
        is_smallest = row.batch_size == min(sizes)
        if is_smallest and (row.workload, row.variant) in MOST_TELLING:
            return 0, MOST_TELLING.index((row.workload, row.variant))
        if row.variant == OURS and (row.workload, OURS) in MOST_TELLING:
            return (1,)
        return 2, row.batch_size, variant_named(row.variant).compiles

    return sorted(rows, key=priority)


def chosen_rows(parser: ArgumentParser, args: Namespace, sizes: Sequence[int]) -> list[Row]:
    """Return the rows that a command's arguments ask for, or exit with the reason."""
    try:
        rows = plan_rows(args.workloads, sizes, args.variants)
    except ValueError as error:
        parser.error(str(error))
    if not rows:
        parser.error("none of these variants applies to these workloads")
    return rows


def build(setup: Setup, row: Row):
    """Return the object of `ours.py` or `peers.py` that runs a row on this rank."""
    variant, device = variant_named(row.variant), device_of_rank(setup.on_gpu)
    is_training = setup.workload(row.workload).config is not None
    options = variant.options.split()
    if row.variant == PEER:
        cfg = setup.config(row.workload, row.batch_size)
        return peers.TunedPeer(row.workload, cfg, device, setup.workers)
    if is_training:
        cfg = setup.config(row.workload, row.batch_size, *options)
        # Each rank counts as a machine, so that it has the whole batch size.
        return ours.Training(with_keys(cfg, {"NUM_SHARDS": du.get_world_size()}), variant, device)
    if row.variant == PLAIN:
        return peers.PlainTransformersLoop(setup.config(row.workload, row.batch_size), device)
    backbone = str(setup.folder / setup.workload(row.workload).backbone)
    options = [*setup.options(row.workload, row.batch_size), *options]
    return ours.FrozenInference(backbone, options, device, setup.workers)


def measure(setup: Setup, row: Row, steps: int, from_files: bool) -> dict[str, float]:
    """Return one rank's clips per second, under "alone", "original" and "prepared", and "GiB".

    Raises:
        PartlyMeasured: Reading files has failed. The step alone, which may have taken minutes to
            compile, is not lost with it.
    """

    def clips_per_second(batches: Iterator[None], count: int, warm_up: int) -> float:
        with contextlib.closing(batches):
            return row.batch_size / seconds_per_call(lambda: next(batches), count, warm_up)

    with variant_named(row.variant).active(), compiling_with(setup.compiler):
        subject = build(setup, row)
        alone = subject.steps_alone()
        next(alone)
        if setup.on_gpu:  # Autotuning has tried kernels that take far more memory.
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        # torch.compile records its CUDA graphs in the second and third step.
        figures = {"alone": clips_per_second(alone, steps, warm_up=min(steps - 1, 4))}
        figures["GiB"] = _peak_bytes(setup.on_gpu) / 2**30
        folders = {name: setup.folder / name for name in _FILE_COLUMNS}
        if row.workload == CUSTOM:
            folders = {"original": None}
        for name, folder in folders.items() if from_files else ():
            # Workers deliver in bursts, so this times whole rounds of them. The warm-up uses the
            # batches that they read ahead.
            count = 2 * subject.workers or min(steps, 3)
            warm_up = 2 * subject.workers or 1
            try:
                figures[name] = clips_per_second(subject.steps_from(folder), count, warm_up)
            except Exception as error:
                raise PartlyMeasured(figures) from error
    return figures


def _peak_bytes(on_gpu: bool) -> int:
    if on_gpu:  # The activations of a recorded CUDA graph count as reserved, but not as allocated.
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


class Results:
    """The rows that have ended, as speed.jsonl and as a table in speed.md."""

    def __init__(self, folder: Path, title: str, resume: bool) -> None:
        self._records_file, self._table_file = folder / "speed.jsonl", folder / "speed.md"
        self._title = title
        self.records: dict[Row, dict] = {}
        for line in self._records_file.read_text().splitlines() if resume else ():
            record = json.loads(line)
            if record["title"] != title:
                sys.exit(
                    f"--resume: {self._records_file} is of another setting. Give the same options, "
                    f"or another folder with --out.\nThen: {record['title']}\nNow:  {title}"
                )
            self.records[Row(*(record[field] for field in Row._fields))] = record

    def add(self, row: Row, figures: dict[str, float] | None, reason: str) -> None:
        record = {"title": self._title, **row._asdict(), "figures": figures, "reason": reason}
        self.records[row] = record
        with open(self._records_file, "a") as file:
            print(json.dumps(record), file=file)
        self._table_file.write_text(self.table())

    def figures(self, row: Row) -> dict[str, float]:
        return self.records.get(row, {}).get("figures") or {}

    def rows_to_run(self, rows: Sequence[Row], from_files: bool) -> list[Row]:
        """Return the rows that lack a figure. Those that have been tried before come last."""

        def is_complete(row: Row) -> bool:
            has_figure = ("original" if from_files else "alone") in self.figures(row)
            return has_figure and not self.records[row]["reason"]

        missing = [row for row in rows if not is_complete(row)]
        return sorted(missing, key=lambda row: row in self.records)

    def table(self) -> str:
        rows = sorted(self.records, key=lambda row: (row.workload, row.batch_size))
        return "\n".join([self._title, "", _HEADER, *map(self.line, rows), ""])

    def line(self, row: Row) -> str:
        figures = self.figures(row)
        reason = self.records[row]["reason"].replace("|", "/")
        cells = [reason] + [""] * 6
        if figures:
            alone, prepared = figures["alone"], figures.get("prepared")
            others = [self.figures(row._replace(variant=name)) for name in (PLAIN, OURS)]
            cells = [
                f"{alone:.1f}",
                *(f"{alone / other['alone']:.2f}x" if other else "" for other in others),
                *(f"{figures[name]:.1f}" if name in figures else reason for name in _FILE_COLUMNS),
                f"{max(1 - prepared / alone, 0):.0%}" if prepared else "",
                f"{figures['GiB']:.2f}",
            ]
        return f"| {' | '.join(map(str, [*row, *cells]))} |"


def rows_to_compile_together(rows: Sequence[Row], limit: int) -> list[Row]:
    """Return the rows at the front of the queue that compile, if that is more than one."""
    compiling = itertools.takewhile(lambda row: variant_named(row.variant).compiles, rows[:limit])
    together = list(compiling)
    return together if len(together) > 1 else []


def run_rows(args: Namespace, setup: Setup, queue: list[Row], results: Results) -> bool:
    """Move rows from the queue into the results until the deadline. Return whether any failed."""
    log, backend = args.out / "speed.log", "nccl" if args.on_gpu else "gloo"

    def start(row: Row, steps: int, from_files: bool) -> Job:
        with open(log, "a") as file:
            print(f"--- {row}", file=file)
        ranks = variant_named(row.variant).ranks
        return Job(measure, (setup, row, steps, from_files), log, ranks, backend)

    def compile_together(rows: Sequence[Row]) -> None:
        jobs = [start(row, 1, False) for row in rows]
        try:
            for job in jobs:
                job.wait(args.deadline)
        finally:  # After an interrupt, none may stay on the GPU and slow the next run down.
            for job in jobs:
                job.kill()

    failed, is_first, precompiled = False, True, set()
    while queue and time.monotonic() < args.deadline:
        row = queue[0]
        # Compiling keeps few cores busy, so several rows fill Inductor's cache at once, and are
        # then timed one by one. Larger batches would not fit into the GPU together.
        if row not in precompiled and row.batch_size == min(args.batch_sizes):
            together = rows_to_compile_together(queue, args.compile_together)
            compile_together(together)
            precompiled.update(together)
        from_files = args.from_files or row.variant in _ALWAYS_FROM_FILES
        outcome = start(row, args.steps, from_files).wait(args.deadline)
        if outcome.reason == OUT_OF_TIME:
            # A row that has had all the time may hang, and must not be first in every resume.
            if is_first and not results.figures(row):
                results.add(row, None, OUT_OF_TIME)
            break
        failed, is_first = failed or outcome.failed, False
        results.add(queue.pop(0), outcome.result, outcome.reason)
        print(results.line(row), flush=True)
    return failed


def describe_setting(args: Namespace) -> str:
    """Return the table's title. It names all that rows must share to be compared."""
    sentences = [
        f"Clips per second on {args.device_name}, with torch {torch.__version__}, {args.workers} "
        f"workers and the compiler {args.compiler}{', at toy size' if args.toy else ''}."
    ]
    if args.cfg:
        sentences.append(f"Config: {args.cfg}.")
    if args.videos:
        sentences.append(f"Videos: {len(args.videos)}, starting with {args.videos[0]}.")
    if args.overrides:
        sentences.append(f"Overrides: {' '.join(args.overrides)}.")
    return " ".join(sentences)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common_parser(__doc__)
    add = parser.add_argument
    add("--variants", nargs="+", default=list(VARIANTS), help="join candidates with +")
    add("--batch-sizes", nargs="+", type=int, help="default: 8 and 32, or 2 on a CPU and for a toy")
    add("--from-files", action="store_true", help="time candidates from files too")
    add("--videos", nargs="+", default=[], help="read these, and not a generated video")
    add("--workers", type=int, default=max(usable_cores() - 2, 0), help="processes that decode")
    add("--compile-together", type=int, default=usable_cores() // 4, metavar="ROWS")
    add("--resume", action="store_true", help="keep the rows that are in the results folder")
    args = parse(parser, argv)
    args.batch_sizes = args.batch_sizes or ([8, 32] if args.on_gpu and not args.toy else [2])
    rows = chosen_rows(parser, args, args.batch_sizes)
    if args.resume and not (args.out / "speed.jsonl").exists():
        parser.error(f"--resume: {args.out} has no speed.jsonl")
    if args.cfg and args.videos:
        parser.error("--cfg reads the config's own data, and not --videos")

    title = describe_setting(args)
    results = Results(args.out, title, args.resume)
    queue = results.rows_to_run(rows, args.from_files)
    earlier = [] if args.resume else [str(args.out / name) for name in ("speed.jsonl", "speed.md")]
    try:
        with set_aside(earlier), written_setup(args, args.workers, args.videos) as setup:
            print(f"{title}\n\n{_HEADER}", flush=True)
            status = int(run_rows(args, setup, queue, results))
    except KeyboardInterrupt:
        status = 130
    if not results.records:
        print("\nNo row has ended.")
        sys.exit(status or 1)
    print(f"\nThe table is in {args.out / 'speed.md'}.")
    if queue:
        cause = "It was interrupted" if status == 130 else "The time ran out"
        print(f"{cause} before {len(queue)} of {len(rows)} rows. --resume runs those.")
    sys.exit(status)


if __name__ == "__main__":
    main()
