# A small ActionFormer learns when digits slide, and which way. The videos are generated.
_BASE_: ../localisation/features.yaml
TRAIN: {DATASET: sliding_digits, EVAL_PERIOD: 100}
MODEL: {MODEL_NAME: MotionEnergy, DROPOUT_RATE: 0.0}  # A backbone that needs no download.
DATA:
  NUM_FRAMES: 5
  SAMPLING_RATE: 1
  TARGET_FPS: 10
  TRAIN_JITTER_SCALES: [32, 32]
  TRAIN_CROP_SIZE: 32
  TEST_CROP_SIZE: 32
  VAL_FRACTION: 0.15
  TEST_FRACTION: 0.2
TEST: {BATCH_SIZE: 32, NUM_ENSEMBLE_VIEWS: 1, NUM_SPATIAL_CROPS: 1}
LOCALISATION: {WINDOW: 0.5, STRIDE: 0.5, LENGTH: 96, WIDTH: 32, LEVELS: 4, DROP_PATH: 0.0}
SOLVER: {BASE_LR: 0.004, MAX_ITER: 400, WARMUP_ITERS: 20}
OUTPUT_DIR: output/demo/localisation
