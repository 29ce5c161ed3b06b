# The detection demo in a few seconds, on frames of three sizes. No set's size divides by 2 or 3.
_BASE_: ../../configs/demo/detection.yaml
MOVING_STRIPES: {NUM_TRAIN: 37, NUM_TEST: 13}
TRAIN: {BATCH_SIZE: 6}
DETECTION: {SPATIAL_SCALE_FACTOR: 8}
DATA: {NUM_FRAMES: 4}
SLOWFAST: {ALPHA: 2}
RESNET: {DEPTH: 10, SPATIAL_STRIDES: [[1, 1], [2, 2], [1, 1], [1, 1]]}
SOLVER: {MAX_EPOCH: 3}
LOG_PERIOD: 2
