# The multi-label demo in a few seconds. No set's size divides by 2 or 3.
_BASE_: ../../configs/demo/multilabel.yaml
MOVING_STRIPES: {NUM_TRAIN: 37, NUM_TEST: 7}
TRAIN: {BATCH_SIZE: 6}
DATA: {NUM_FRAMES: 4}
SLOWFAST: {ALPHA: 2}
RESNET: {DEPTH: 10, WIDTH_PER_GROUP: 4}
SOLVER: {MAX_EPOCH: 3}
LOG_PERIOD: 2
