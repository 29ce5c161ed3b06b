"""Time and peak memory of a localisation run's test and `predict`, on 6 and 60 minutes of video.

python benchmarks/localisation_length.py RUN VIDEO [KEY VALUE ...]

Both are the packets of one short VIDEO, repeated. Each is measured in a process of its own, less
what that has used once the head is loaded. Time is the CPU's, with that of the decoding process.
"""

import multiprocessing
import os
import resource
import sys
import tempfile

import torch
from timeline_memory import repeat

from slowvid.config import load_config
from slowvid.engine import run_job
from slowvid.inference.localiser import Localiser
from slowvid.runs.files import CONFIG_FILE
from slowvid.tasks.loaded_model import load_trained


def predict(trained, config, video, folder):
    with Localiser(trained, "cpu") as localiser:
        list(localiser.find(video))


def test(trained, config, video, folder):
    """It fills the cache, and scores an event in every ten seconds."""
    seconds, label = 60 * int(os.path.basename(folder)), trained.class_names[0]
    with open(table := os.path.join(folder, "test.csv"), "w") as file:
        file.write("video,start,end,label\n")
        file.writelines(f"{video},{it},{it + 4},{label}\n" for it in range(0, seconds, 10))
    keys = ["TRAIN.ENABLE", False, "TEST.DATASET", "events", "DATA.TEST_LIST", table]
    keys += ["TEST.CHECKPOINT_FILE_PATH", trained.path, "TENSORBOARD.ENABLE", False]
    keys += ["PROBE.CACHE_DIR", folder, "OUTPUT_DIR", folder]
    run_job(config(keys))


def usage():
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(it.ru_utime + it.ru_stime for it in (own, children)), own.ru_maxrss / 1024


def measure(work, trained, *arguments):
    before = usage()
    work(trained, *arguments)
    seconds, peak = (now - then for now, then in zip(usage(), before, strict=True))
    minutes = os.path.basename(arguments[-1])
    print(f"{work.__name__}, {minutes:>2} minutes: {seconds:.1f} s, peak memory +{peak:.0f} MiB")


def main(run, source, *overrides):
    def config(keys):
        return load_config(os.path.join(run, CONFIG_FILE), [*keys, *overrides])

    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    trained = load_trained(run, overrides=overrides)
    keys, width = trained.cfg.LOCALISATION, len(trained.net.centre)
    with tempfile.TemporaryDirectory() as scratch:
        for minutes in (6, 60):
            os.mkdir(folder := os.path.join(scratch, str(minutes)))
            repeat(source, video := os.path.join(folder, "long.mp4"), 60 * minutes)
            kept = 60 * minutes / keys.STRIDE * width * 4 / 2**20
            print(f"Features of {minutes} minutes: {kept:.1f} MiB")
            for work in (predict, test):
                arguments = work, trained, config, video, folder
                process = multiprocessing.get_context("fork").Process(None, measure, args=arguments)
                process.start()
                process.join()
                if process.exitcode:
                    sys.exit(process.exitcode)


if __name__ == "__main__":
    main(*sys.argv[1:])
