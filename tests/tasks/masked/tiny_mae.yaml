# The demo in a few seconds. Pixels that are not standardised let 18 steps lower the loss.
_BASE_: ../../../configs/demo/mae.yaml
DRIFTING_PATTERNS: {NUM_TRAIN: 37, NUM_VAL: 5, NUM_TEST: 7}
TRAIN: {BATCH_SIZE: 6, EVAL_PERIOD: 2, CHECKPOINT_PERIOD: 2, VISUAL_PERIOD: 9}
DATA: {TRAIN_CROP_NUM_SPATIAL: 2}
MVIT: {DEPTH: 2}
MASK: {PRETRAIN_DEPTH: [1], NORM_PRED_PIXEL: False, VIDEOMAE_PIXELS: False}
SOLVER: {MAX_EPOCH: 3, WARMUP_EPOCHS: 0.0}
LOG_PERIOD: 2
