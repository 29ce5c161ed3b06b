"""The parser of a command, whose `--help` ends with examples."""

import argparse

#: For each command, what an example does and its command line.
EXAMPLES = {
    "run": {
        "Train and test on videos that the demo generates": (
            "slowvid run --cfg configs/demo/classify.yaml"
        ),
        "Train on eight GPUs": (
            "slowvid run --cfg configs/Kinetics/SLOW_8x8_R50.yaml NUM_GPUS 8 "
            "DATA.PATH_TO_DATA_DIR kinetics"
        ),
        "Fine-tune a pretrained model on a folder with a sub-folder for each class": (
            "slowvid run --cfg configs/finetune/frozen.yaml DATA.PATH_TO_DATA_DIR videos "
            "OUTPUT_DIR runs/mine"
        ),
    },
    "crossval": {
        "Score every video of a small data set, in five folds": (
            "slowvid crossval --cfg my.yaml --folds 5 OUTPUT_DIR runs/folds"
        ),
    },
    "sweep": {
        "Compare two learning rates, with two seeds each": (
            "slowvid sweep --cfg my.yaml --grid SOLVER.BASE_LR 0.001 0.01 --seeds 2 "
            "OUTPUT_DIR runs/sweep"
        ),
    },
    "predict": {
        "Classify a video": "slowvid predict runs/mine new.mp4",
        "Find when one class occurs in a long video": (
            "slowvid predict runs/mine long.mp4 --events --labels fight --out events.csv"
        ),
    },
    "extract": {
        "Write the features of each video in a folder": (
            "slowvid extract runs/mine videos --out features"
        ),
    },
    "search": {
        "List the three videos that are most like new.mp4": (
            "slowvid search features new.mp4 --top 3"
        ),
    },
    "export": {"Write an ONNX model": "slowvid export runs/mine --out model.onnx"},
    "average": {
        "Average two runs that differ in their seed": (
            "slowvid average runs/seed1 runs/seed2 --out soup.pyth"
        ),
    },
    "report": {
        "Write runs/mine/report.html": "slowvid report runs/mine",
        "Compare two runs": "slowvid report runs/seed1 runs/seed2 --out comparison.html",
    },
    "check": {
        "Check a folder of videos before training on it": (
            "slowvid check --cfg my.yaml DATA.PATH_TO_DATA_DIR videos"
        ),
    },
    "prepare": {
        "Copy the config's videos into the folder fast": "slowvid prepare --cfg my.yaml --out fast"
    },
    "bench": {
        "Find out whether loading or the model limits training": "slowvid bench --cfg my.yaml"
    },
}


class CommandParser(argparse.ArgumentParser):
    """The parser of `slowvid COMMAND`. It accepts no abbreviated flags.

    Args:
        command: The command's name, which must be in `EXAMPLES`.
        description: What the command does.
    """

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"slowvid {command}", description=description, allow_abbrev=False)
        self._examples = EXAMPLES[command]

    def format_help(self) -> str:
        # argparse would wrap an epilog, and a wrapped command cannot be pasted.
        examples = [f"  # {purpose}.\n  {line}\n" for purpose, line in self._examples.items()]
        return f"{super().format_help()}\nexamples:\n{''.join(examples)}"
