# ActionFormer's settings for THUMOS14, on its two-stream I3D features. See docs/localisation.md.
# Add DATA.TRAIN_LIST, a JSON file with each video's fps, and LOCALISATION.FEATURE_DIR.
TASK_NAME: localisation
LOCALISATION:
  FEATURE_WIDTH: 2048
  FEATURE_FRAMES: [16, 4]
  LENGTH: 2304
  WIDTH: 512
  ATTENTION_WINDOW: 19
  MAX_EVENTS: 200
MODEL: {DROPOUT_RATE: 0.0}
DATA: {RANDOM_FLIP: False}
SOLVER:
  OPTIMIZING_METHOD: adamw
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.05
  ZERO_WD_1D_PARAM: True
  CLIP_GRAD_L2NORM: 1.0
  EMA_DECAY: 0.999
  MAX_EPOCH: 35
  WARMUP_EPOCHS: 5
  WARMUP_START_LR: 0.0
  COSINE_AFTER_WARMUP: True
# THUMOS14 is trained on its validation videos, so no validation split is left.
TRAIN: {DATASET: events, BATCH_SIZE: 2, EVAL_PERIOD: 0, CHECKPOINT_PERIOD: 5}
TEST: {BATCH_SIZE: 1}
DATA_LOADER: {NUM_WORKERS: 4}
CUDNN_BENCHMARK: False  # Sequences vary in length, and cuDNN would time each new length.
OUTPUT_DIR: output/localisation/thumos14
