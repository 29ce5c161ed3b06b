# MoCo with four clips from each video.
_BASE_: base.yaml
CONTRASTIVE: {TYPE: moco, MOCO_MULTI_VIEW_QUEUE: True, MOMENTUM: 0.994, MOMENTUM_ANNEALING: True}
DATA: {TRAIN_CROP_NUM_TEMPORAL: 4}
BN: {NORM_TYPE: batchnorm}
SOLVER: {BASE_LR: 0.1, LARS_ON: False, WEIGHT_DECAY: 1e-4}
OUTPUT_DIR: output/contrastive/moco
