# A small BasicVSR that learns from two clips of Vid4 in minutes on a CPU, and is tested on a third.
_BASE_: base.yaml
NUM_GPUS: 0
OUTPUT_DIR: output/vsr_vid4_small
LOG_PERIOD: 100
DATA:
  PATH_TO_DATA_DIR: data/Vid4
DATA_LOADER:
  NUM_WORKERS: 0
TRAIN:
  DATASET: vid4
  BATCH_SIZE: 2
  MIXED_PRECISION: True
  EVAL_PERIOD: 0
  CHECKPOINT_PERIOD: 1000
TEST:
  MIXED_PRECISION: True
SOLVER:
  MAX_ITER: 2500
  BASE_LR: 2.5e-3
  WARMUP_ITERS: 50
  CLIP_GRAD_L2NORM: 0.03
VSR:
  MODEL:
    CHANNELS: 32
    BLOCKS: 1
    HIGH_CHANNELS: 16
    FLOW_LEVELS: 2
    FLOW_CHANNELS: [32, 32, 16]
    FLOW_KERNEL: 3
  LOSS:
    PIXEL: mse
    FLOW_WEIGHT: 0.1
  DATA:
    TRAIN_CLIPS: [calendar, foliage]
    TEST_CLIPS: [walk]
    # On fewer frames, the recurrence learns to drift over a whole clip.
    NUM_FRAMES: 10
    CROP_SIZE: 16
    REPEATS: 500
    CACHE: True
  AUG:
    STRIDES: [-2, -1, 0, 0, 1, 2]
    RECOLOR: True
    SHAKES: [0, 0, 1, 2, 4, 12]
  EVAL:
    COLOR: y
    BASELINE: True
