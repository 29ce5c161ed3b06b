# The demo, cut down to a few seconds.
_BASE_: ../../../projects/action4d/configs/demo.yaml
LOG_PERIOD: 4
DATA: {NUM_FRAMES: 3}
TRAIN: {BATCH_SIZE: 6}
TEST: {BATCH_SIZE: 6}
SOLVER: {MAX_EPOCH: 4, BASE_LR: 8e-3, LR_POLICY: constant}
MODEL: {DROPOUT_RATE: 0.1}
ACTION4D:
  GRID: [7, 7, 9]
  MODEL: {CHANNELS: [4, 8], HIDDEN: 8}
  ONLINE: {STRETCH: 16, FRAMES_AT_ONCE: 7}
  FIGURES: {NUM_TRAIN: 12, NUM_VAL: 5, NUM_TEST: 7}
