# One of four short runs with other seeds, for `slowvid average`. See docs/fine_tuning.md.
_BASE_: imagenet_resnet18.yaml
TRAIN: {EVAL_PERIOD: 9}
MODEL: {FROZEN_BN: True}  # All runs keep ImageNet's statistics, and so does their mean.
SOLVER: {BASE_LR: 0.0005, WARMUP_START_LR: 0.00001, MAX_EPOCH: 9}
OUTPUT_DIR: output/finetune/imagenet_resnet18_soup
