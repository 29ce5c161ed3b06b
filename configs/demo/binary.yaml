# Binary classification: do the digits move left or right? With two classes, the AUC is logged too.
_BASE_: classify.yaml
MOVING_DIGITS: {NUM_CLASSES: 2}
SOLVER: {MAX_EPOCH: 6}
OUTPUT_DIR: output/demo/binary
