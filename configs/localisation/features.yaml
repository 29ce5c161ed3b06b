# Trains a head to find events in precomputed features. See docs/localisation.md.
# Add DATA.TRAIN_LIST, and LOCALISATION.FEATURE_DIR, FEATURE_WIDTH, WINDOW and STRIDE.
TASK_NAME: localisation
MODEL: {DROPOUT_RATE: 0.2}  # Dropout on the input features.
DATA: {TRAIN_CLIPS_PER_VIDEO: 16, RANDOM_FLIP: False}
# The schedule counts steps and not epochs, since a few videos may hold many hours.
SOLVER:
  OPTIMIZING_METHOD: adamw
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.05
  ZERO_WD_1D_PARAM: True
  CLIP_GRAD_L2NORM: 1.0
  MAX_ITER: 1000
  WARMUP_ITERS: 50
  WARMUP_START_LR: 0.0
TRAIN:
  DATASET: events
  BATCH_SIZE: 4
  EVAL_PERIOD: 200
  EVAL_UNIT: step
  CHECKPOINT_PERIOD: 200
  CHECKPOINT_UNIT: step
  KEEP_LAST: 1
DATA_LOADER: {NUM_WORKERS: 0}
LOG_PERIOD: 50
NUM_GPUS: 0
CUDNN_BENCHMARK: False  # Sequences vary in length, and cuDNN would time each new length.
OUTPUT_DIR: output/localisation/features
