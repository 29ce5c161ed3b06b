# Blocks that start as the identity learn nothing in so few steps. This learns a few clips by heart.
_BASE_: ../engine/tiny.yaml
MOVING_DIGITS: {NUM_TRAIN: 19}
DATA: {NUM_FRAMES: 8, SAMPLING_RATE: 4, TRAIN_JITTER_SCALES: [32, 32]}
RESNET: {DEPTH: 10, ZERO_INIT_FINAL_BN: False}
SOLVER: {MAX_EPOCH: 8}
