# The audio demo in a few seconds. No set's size divides by 2 or 3.
_BASE_: ../../configs/demo/audio.yaml
SOUNDING_DIGITS: {NUM_TRAIN: 19, NUM_VAL: 5, NUM_TEST: 7}
TRAIN: {BATCH_SIZE: 6}
INPUTS: {WIDTH: 16}
RESNET: {WIDTH_PER_GROUP: 4, ZERO_INIT_FINAL_BN: False}
SOLVER: {MAX_EPOCH: 4, BASE_LR: 0.01}
LOG_PERIOD: 2
LOG_MODEL_INFO: False
