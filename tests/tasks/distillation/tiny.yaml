# The distillation demo in a few seconds. So few steps can only learn a few fixed clips by heart.
_BASE_: ../../../configs/demo/distill.yaml
MOVING_DIGITS: {NUM_CLASSES: 2, NUM_TRAIN: 19, NUM_VAL: 5, NUM_TEST: 7}
MODEL: {CLASS_NAMES: [left, right]}
DATA: {SAMPLING_RATE: 4, TRAIN_JITTER_SCALES: [32, 32]}
TRAIN: {BATCH_SIZE: 6, EVAL_PERIOD: 4, CHECKPOINT_PERIOD: 4}
RESNET: {WIDTH_PER_GROUP: 4, ZERO_INIT_FINAL_BN: False}
SOLVER: {MAX_EPOCH: 8, BASE_LR: 0.01}
LOG_PERIOD: 2
LOG_MODEL_INFO: False
