# The distillation demo in a few seconds, with the videos of tests/engine/tiny.yaml.
_BASE_: ../../../configs/demo/distill.yaml
MOVING_DIGITS: {NUM_CLASSES: 2, NUM_TRAIN: 37, NUM_VAL: 5, NUM_TEST: 7}
MODEL: {CLASS_NAMES: [left, right]}
TRAIN: {BATCH_SIZE: 6, EVAL_PERIOD: 2, CHECKPOINT_PERIOD: 2}
RESNET: {WIDTH_PER_GROUP: 4}
SOLVER: {MAX_EPOCH: 4, BASE_LR: 0.01}
LOG_PERIOD: 2
LOG_MODEL_INFO: False
