# A small SlowFast learns which way, and how fast, digits move. The videos are generated.
TRAIN: {DATASET: moving_digits, BATCH_SIZE: 16, EVAL_PERIOD: 2, CHECKPOINT_PERIOD: 2}
TEST: {BATCH_SIZE: 24, NUM_ENSEMBLE_VIEWS: 3, NUM_SPATIAL_CROPS: 1}
DATA:
  NUM_FRAMES: 16
  SAMPLING_RATE: 1
  TRAIN_JITTER_SCALES: [32, 36]
  TRAIN_CROP_SIZE: 32
  TEST_CROP_SIZE: 32
  RANDOM_FLIP: False  # A horizontal flip would turn left into right.
DATA_LOADER: {NUM_WORKERS: 0}
MODEL: {MODEL_NAME: SlowFast, ARCH: slowfast, DROPOUT_RATE: 0.1}
SLOWFAST: {ALPHA: 4, BETA_INV: 2}
RESNET:
  DEPTH: 18
  WIDTH_PER_GROUP: 8
  ZERO_INIT_FINAL_BN: True
  NUM_BLOCK_TEMP_KERNEL: [[2, 2], [2, 2], [2, 2], [2, 2]]
  SPATIAL_STRIDES: [[1, 1], [2, 2], [2, 2], [2, 2]]
  SPATIAL_DILATIONS: [[1, 1], [1, 1], [1, 1], [1, 1]]
NONLOCAL:
  LOCATION: [[[], []], [[], []], [[], []], [[], []]]
  GROUP: [[1, 1], [1, 1], [1, 1], [1, 1]]
SOLVER:
  OPTIMIZING_METHOD: adamw
  BASE_LR: 0.004
  MAX_EPOCH: 10
  WARMUP_EPOCHS: 0.5
  WARMUP_START_LR: 0.0004
NUM_GPUS: 0
LOG_PERIOD: 10
OUTPUT_DIR: output/demo/classify
