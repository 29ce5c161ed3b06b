"""Start-up time and memory for long video lists, with every path checked.

    python benchmarks/list_size.py [--rows 240000 2400000] [--folder DIR]

The videos are hard links to empty files, in 400 class folders. The comparison is the least that a
list reader can do: split each line, look up its file, and keep Python lists.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import psutil

from slowvid.config.loading import build_config
from slowvid.config.sources import override_settings
from slowvid.datasets.catalog import load_catalog

CLASSES = 400
MB = 1e6

PathOf = Callable[[int], str]


def write_data(folder: str, rows: int) -> None:
    with open(f"{folder}/train.csv", "w") as file:
        for label in range(CLASSES):
            os.mkdir(f"{folder}/class_{label:03d}")
            empty = f"{folder}/class_{label:03d}/.empty"
            open(empty, "w").close()
            for index in range(label, rows, CLASSES):
                name = f"class_{label:03d}/{index:011d}_000010_000020.mp4"
                os.link(empty, f"{folder}/{name}")
                file.write(f"{name} {label}\n")


def catalog(folder: str) -> PathOf:
    undivided = ["TRAIN.EVAL_PERIOD", "0", "TEST.ENABLE", "False"]
    cfg = build_config(override_settings(["DATA.PATH_TO_DATA_DIR", folder, *undivided]))
    return load_catalog(cfg, "train").path


def plain_lists(folder: str) -> PathOf:
    paths, labels = [], []
    with open(f"{folder}/train.csv") as file:
        for line in file:
            name, label = line.split()
            paths.append(os.path.join(folder, name))
            labels.append(int(label))
            assert os.path.exists(paths[-1])
    return paths.__getitem__


def copied_by_a_worker(path_of: PathOf, rows: int) -> int:
    """Return the bytes that a forked process makes its own by reading every path once."""
    context = multiprocessing.get_context("fork")
    result = context.SimpleQueue()

    def work() -> None:
        before = psutil.Process().memory_full_info().uss
        for index in range(rows):
            path_of(index)
        result.put(psutil.Process().memory_full_info().uss - before)

    worker = context.Process(target=work)
    worker.start()
    worker.join()
    return result.get()


def measure(reader: Callable[[str], PathOf], folder: str, rows: int) -> str:
    before, start = psutil.Process().memory_info().rss, time.process_time()
    path_of = reader(folder)
    seconds = time.process_time() - start
    kept = psutil.Process().memory_info().rss - before
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    sizes = (peak, kept, copied_by_a_worker(path_of, rows))
    cells = " | ".join(f"{size / MB:.0f}" for size in sizes)
    return f"| {rows:,} | {reader.__name__} | {seconds:.1f} | {cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[240_000, 2_400_000])
    parser.add_argument("--folder", help="where to make the files; by default a temporary folder")
    args = parser.parse_args()
    print("| Rows | Reader | CPU s | Peak MB | Kept MB | Copied by a worker, MB |")
    print("|---|---|---|---|---|---|")
    for rows in args.rows:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            write_data(folder, rows)
            for reader in (catalog, plain_lists):
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fresh_process:
                    print(fresh_process.submit(measure, reader, folder, rows).result(), flush=True)


if __name__ == "__main__":
    main()
