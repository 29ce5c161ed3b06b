"""A CPU training step beside busy processes, and on an idle machine, by how threads wait.

python benchmarks/shared_cpu.py
"""

import os
import subprocess
import sys

BUSY = 4
SETTINGS = {
    "one thread": {"OMP_NUM_THREADS": "1"},
    "slowvid's default": {},
    "torch's default": {"GOMP_SPINCOUNT": "300000"},
}


def seconds_a_step(steps):
    import slowvid  # noqa: F401, I001  Before torch, as in every command.
    import torch

    from slowvid.config import load_config
    from slowvid.engine.bench import time_step
    from slowvid.engine.step.train_engine import TrainEngine
    from slowvid.models.precision import Precision
    from slowvid.tasks import build_task

    cfg = load_config("configs/demo/classify.yaml", ["MODEL.NUM_CLASSES", 4])
    frames = torch.randint(256, (16, 1, 16, 32, 32, 3), dtype=torch.uint8)
    task = build_task(cfg)
    engine = TrainEngine(task, task.build_nets(), cfg, Precision(torch.device("cpu")))
    batch = {"frames": frames, "label": torch.arange(16) % 4}
    print(flush=True)
    while sys.stdin.readline():
        print(time_step(engine, [batch], steps, warm_up=1), flush=True)


def main():
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = {
        name: subprocess.Popen([sys.executable, __file__, "6"], env=plain | more, **pipes)
        for name, more in SETTINGS.items()
    }

    def table(title):
        times = {}
        for name, child in children.items():
            print(file=child.stdin, flush=True)
            times[name] = float(child.stdout.readline())
            print(
                f"{title:8} {name:18} {times[name]:.3f} s, {times[name] / times['one thread']:.2f}x"
            )

    for child in children.values():
        child.stdout.readline()
    table("idle")
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(BUSY)]
    try:
        table(f"{BUSY} busy")
    finally:
        for process in (*busy, *children.values()):
            process.kill()


if __name__ == "__main__":
    seconds_a_step(int(sys.argv[1])) if sys.argv[1:] else main()
