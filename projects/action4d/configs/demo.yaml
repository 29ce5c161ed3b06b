# A small network on generated figures among clutter. It needs no download.
_BASE_: base.yaml
NUM_GPUS: 0
OUTPUT_DIR: output/action4d_demo
LOG_PERIOD: 70
MODEL:
  NUM_CLASSES: 6
  DROPOUT_RATE: 0.0
DATA_LOADER:
  NUM_WORKERS: 0
TRAIN:
  DATASET: action4d_figures
  BATCH_SIZE: 6
TEST:
  BATCH_SIZE: 12
  SETS: [recordings, windows]
SETS:
  recordings:
    TEST: {DATASET: action4d_figure_recordings}
  windows:
    TEST: {DATASET: action4d_figures}
SOLVER:
  MAX_EPOCH: 6
  # At a higher rate, the network is slow to tell lifting from lowering.
  BASE_LR: 3e-3
  LR_POLICY: cosine
  WARMUP_EPOCHS: 0.2
  WARMUP_START_LR: 0.0
ACTION4D:
  GRID: [16, 16, 16]
  MODEL: {CHANNELS: [8, 16, 32], HIDDEN: 48}
  DATA: {CACHE_FRAMES: 10000}
  AUG: {MAX_SHIFT: 1}
  ONLINE: {FRAMES_AT_ONCE: 64}
