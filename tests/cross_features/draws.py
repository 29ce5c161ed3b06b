"""A seeded random combination of features, and the config that asks for it.

To add a feature, give `Draw` a field, choose it in `draw`, and map it to options in `config_of`.
"""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Draw:
    seed: int
    task: str
    #: What a classification's videos have: "one" label, "several", or one for each of two "heads".
    labels: str
    num_classes: int
    #: "scratch", or a value of MODEL.TUNING.
    tuning: str
    #: The family of the pretrained model, unless the tuning is "scratch".
    backbone: str
    #: Class folders, or lists.
    uses_lists: bool
    #: What says which videos belong together: a key of `raw_data.FILE_NAMES`.
    groups: str
    spans: bool
    fps: int
    #: Whether the user gives the splits. Otherwise slowvid makes them.
    given_splits: bool
    #: What is planted in both the training and the test split: "", "copy" or "group".
    leak: str
    #: A value of TRAIN.THRESHOLD_BY.
    threshold_rule: str
    prepare: bool
    #: Whether training starts from an earlier run on other videos of the same people.
    fine_tune: bool
    average: bool
    crossval: bool
    #: How the second run is interrupted: "signal" or "exception".
    interruption: str
    #: After how many optimizer steps, counted over all folds.
    interrupted_after: int
    test_clips: int
    test_crops: int
    keeps_best: bool
    moving_average: bool

    @property
    def maps_columns(self):
        """Whether the lists have headers that need DATA.COLUMNS, and give their times in frames."""
        return self.uses_lists and self.seed % 4 == 2

    @property
    def has_corrections(self):
        """Whether a table of further videos, with long spans, is added to the training split."""
        stays_in_training = self.groups == "none" or (self.given_splits and self.uses_lists)
        return stays_in_training and self.task == "classification" and self.seed % 3 != 2

    @property
    def has_prompts(self):
        """Whether sentences are added to a frozen run's head."""
        is_classifier = self.task == "classification" and self.labels != "heads"
        return is_classifier and self.tuning == "frozen" and self.backbone == "xclip"

    @property
    def caches_views(self):
        """Whether all commands share the disk cache of a frozen backbone's views."""
        return self.seed % 4 != 3

    @property
    def names_a_region(self):
        """Whether `predict` gets the whole picture as `--crop`, which must change nothing."""
        return self.seed % 3 != 2 and not self.extra_inputs  # Keypoints take no region.

    @property
    def sees_whole_picture(self):
        """Whether DATA.WHOLE_PICTURE and DATA.BRIGHTEN are on. With a backbone they always are."""
        return self.tuning != "scratch" or self.seed % 2 == 0

    @property
    def wide_pixels(self):
        """Whether the videos' pixels are not square."""
        return self.seed % 3 == 2

    @property
    def half_precision(self):
        """Whether the test, the feature cache and `predict` run the backbone in bfloat16."""
        return self.seed % 4 == 1

    @property
    def small_export(self):
        """Whether the run is exported in float16, and its script tried. That takes seconds."""
        return self.seed % 12 == 9 and self.task != "localisation" and not self.extra_inputs

    @property
    def extra_inputs(self):
        """The value of INPUTS.EXTRA. Some of the videos then lack audio."""
        return ["audio", "pose"] if self.seed % 5 in (0, 3) and self.task != "localisation" else []

    @property
    def teacher_input(self):
        """With a value of DISTILL.TEACHER_INPUT, the earlier run teaches and is not fine-tuned."""
        can_distil = self.fine_tune and self.task != "localisation"
        return ["clip", "video", ""][self.seed % 3] if can_distil else ""

    @property
    def uses_registries(self):
        """Whether the optimizer, schedule, sampler and augmentation are not the default ones."""
        return self.seed % 4 == 2

    @property
    def debugs(self):
        """Whether a quick debugging run is made in the folder of the finished run."""
        return self.seed % 3 == 0

    @property
    def logs_to_mlflow(self):
        """Whether every job logs to MLflow, which costs each of them seconds of imports."""
        return self.seed % 40 == 21

    @property
    def resumes_in_sweep(self):
        """Whether the interrupted run is part of a sweep, and has anomaly detection on."""
        return self.interruption == "signal" and not self.crossval

    @property
    def average_across_splits(self):
        """Whether the averaged runs split the data differently.

        Models that standardise by their training set cannot be averaged then.
        """
        standardises = self.tuning == "frozen" or self.task == "regression" or self.extra_inputs
        return not (standardises or self.given_splits or self.prepare or self.fine_tune)


def draw(seed):
    rng = random.Random(seed)

    def chance(probability):
        return rng.random() < probability

    task = rng.choices(["classification", "regression", "localisation"], [6, 2, 1])[0]
    on_clips = task != "localisation"
    tuning = rng.choices(["scratch", "frozen", "lora", "full"], [3, 3, 2, 1])[0]
    tuning = tuning if on_clips else "frozen"
    num_classes = rng.choice([2, 2, 3])
    groups = rng.choice(["none", "column", "pattern", "folder", "recording"])
    if task != "classification" and groups == "folder":
        groups = "column"  # Only class folders have sub-folders that count as groups.
    spans = on_clips and groups != "folder" and chance(0.3)
    needs_lists = task != "classification" or groups == "column" or spans
    has_threshold = task == "classification" and num_classes == 2 and chance(0.5)
    crossval = on_clips and chance(0.2)
    labels = "one"
    if task == "classification" and groups != "folder" and not has_threshold:
        labels = ["heads", "one" if crossval else "several", "one"][seed % 3]
    needs_lists |= labels != "one"
    return Draw(
        seed=seed,
        task=task,
        labels=labels,
        num_classes=num_classes,
        tuning=tuning,
        backbone=rng.choice(["xclip", "dinov2", "videomae", "vivit"]),
        uses_lists=needs_lists or (groups != "folder" and chance(0.4)),
        groups=groups,
        spans=spans,
        # Windows of slower videos lie on a finer grid than their frames, so they differ from spans.
        fps=24 if spans else [6, 24][seed % 2],
        given_splits=chance(0.5),
        leak=rng.choice(["", "", "copy", "" if groups == "none" else "group"]),
        threshold_rule=rng.choice(["f1", "recall", "false_alarms"]) if has_threshold else "",
        prepare=on_clips and chance(0.3),
        # A head on frozen features always starts anew, and refuses starting weights.
        fine_tune=chance(0.25) and not (on_clips and tuning == "frozen"),
        average=not crossval and chance(0.3),
        crossval=crossval,
        interruption=rng.choice(["signal", "exception"]),
        interrupted_after=rng.randint(1, 6 if crossval else 3),
        test_clips=rng.choice([1, 1, 2]),
        test_crops=rng.choice([1, 1, 3]),
        keeps_best=chance(0.3),
        moving_average=tuning != "frozen" and chance(0.2),
    )


SMALL_RESNET = {
    "MODEL.MODEL_NAME": "ResNet",
    "MODEL.ARCH": "c2d",
    "MODEL.NUM_CLASSES": 0,
    "RESNET.DEPTH": 18,
    "RESNET.WIDTH_PER_GROUP": 2,
    "RESNET.TRANS_FUNC": "basic_transform",
    "RESNET.EXPANSION": 1,
    "RESNET.NUM_BLOCK_TEMP_KERNEL": [[0], [0], [0], [0]],
    "DATA.NUM_FRAMES": 2,
    "DATA.SAMPLING_RATE": 5,
    "DATA.TRAIN_JITTER_SCALES": [32, 40],
    "DATA.TRAIN_CROP_SIZE": 32,
    "DATA.TEST_CROP_SIZE": 32,
    "SOLVER.BASE_LR": 0.01,
}
SMALL_LOCALISATION = {
    "LOCALISATION.LENGTH": 8,
    "LOCALISATION.WIDTH": 8,
    "LOCALISATION.LEVELS": 2,
    "LOCALISATION.ATTENTION_WINDOW": 3,
    "LOCALISATION.THRESHOLD": 0.001,
    "DATA.TRAIN_CLIPS_PER_VIDEO": 1,
    "SOLVER.MAX_ITER": 6,
    "SOLVER.WARMUP_ITERS": 1,
    "TRAIN.EVAL_PERIOD": 3,
}


def config_of(drawn, backbone_folder):
    """Return the content of the user's YAML file."""
    options = {
        "NUM_GPUS": 0,
        "TRAIN.BATCH_SIZE": 4,
        "DATA_LOADER.NUM_WORKERS": 0,
        "TENSORBOARD.ENABLE": False,
        "LOG_MODEL_INFO": False,
        "HOOKS": ["tests.cross_features.hooks.Interrupter"],
        "TRAIN.BEST_METRIC": "loss" if drawn.keeps_best else "",
    }
    if drawn.uses_lists:
        options["METRICS_BY"] = ["camera"]
    if drawn.maps_columns:
        has_times = drawn.spans or drawn.task == "localisation"
        times = ["In=start_frame", "Out=end_frame"] if has_times else []
        options["DATA.COLUMNS"] = ["Recording=path", *times]
    if drawn.has_prompts:
        options["MODEL.PROMPTS"] = [["blue", "the sky"]]
    if drawn.labels == "heads":
        options["DATA.LABEL_COLUMNS"] = ["label", "side"]
    if drawn.labels == "several":
        options |= {"DATA.MULTI_LABEL": True, "MODEL.HEAD_ACT": "sigmoid"}
    if drawn.task == "regression":
        options["TASK_NAME"] = "regression"
    if drawn.task == "localisation":
        options |= {"_BASE_": "configs/localisation/videos.yaml", **SMALL_LOCALISATION}
    else:
        options |= {"SOLVER.MAX_EPOCH": 2, "TRAIN.EVAL_PERIOD": 1, "TRAIN.MIXED_PRECISION": False}
        options["TEST.NUM_ENSEMBLE_VIEWS"] = drawn.test_clips
        options["TEST.NUM_SPATIAL_CROPS"] = drawn.test_crops
        if drawn.tuning == "scratch":
            options |= SMALL_RESNET
            options["SOLVER.WARMUP_ITERS"] = 1  # In steps, although the run counts epochs.
            if drawn.sees_whole_picture:
                options |= {"DATA.WHOLE_PICTURE": True, "DATA.BRIGHTEN": True}
        else:
            options["_BASE_"] = f"configs/finetune/{drawn.tuning}.yaml"
            if drawn.test_clips > 1:  # Clips that span the whole video would all be the same.
                options["DATA.SAMPLING_RATE"] = 5
    if drawn.tuning != "scratch":
        options["MODEL.BACKBONE"] = backbone_folder
    if drawn.tuning == "frozen":
        options["PROBE.CACHE_DIR"] = "cache"
    if not drawn.given_splits or drawn.crossval:
        options["DATA.VAL_FRACTION"] = 0.25
    if not drawn.given_splits:
        options["DATA.TEST_FRACTION"] = 0.25
    if drawn.groups == "pattern":
        options["DATA.GROUP_PATTERN"] = "by-([A-Za-z]+)"
    if drawn.threshold_rule:
        options |= {"TRAIN.THRESHOLD_BY": drawn.threshold_rule, "MODEL.POSITIVE_CLASS": "blue"}
    if drawn.threshold_rule in ("recall", "false_alarms"):
        options["TRAIN.THRESHOLD_TARGET"] = 0.5
    if drawn.wide_pixels and drawn.seed % 4 == 0:
        options["DATA.AS_DISPLAYED"] = False
    if drawn.half_precision:
        options["TEST.DTYPE"] = "bfloat16"
    if drawn.extra_inputs:
        options["INPUTS.EXTRA"] = drawn.extra_inputs
        options |= {"INPUTS.AUDIO.STEPS": 4, "INPUTS.AUDIO.MEL_BANDS": 8}
    if drawn.uses_registries:
        options |= {"SOLVER.OPTIMIZING_METHOD": "muon", "SOLVER.LR_POLICY": "linear"}
        options["SOLVER.OPTIMIZER_ARGS.ns_steps"] = 1
        if drawn.task == "classification":
            options["TRAIN.SAMPLER"] = "class_balanced"
        if drawn.tuning != "frozen":
            options["PROJECTS"] = ["tests.datasets.transforms.inverted"]
            options["AUG.TRANSFORMS"] = ["one_inverted_frame"]
    if drawn.logs_to_mlflow:
        options["MLFLOW.ENABLE"] = True
    if drawn.moving_average:
        options["SOLVER.EMA_DECAY"] = 0.5

    config = {}
    for name, value in options.items():
        *sections, key = name.split(".")
        node = config
        for section in sections:
            node = node.setdefault(section, {})
        node[key] = value
    return config
