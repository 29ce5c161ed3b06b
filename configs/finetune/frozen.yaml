# Trains a head on the features of a frozen pretrained model. See docs/fine_tuning.md.
# Add DATA.PATH_TO_DATA_DIR. The backbone needs the `pretrained` extra.
MODEL:
  BACKBONE: microsoft/xclip-base-patch32
  TUNING: frozen
  HEAD: linear
  DROPOUT_RATE: 0.0
INPUTS:
  EXTRA: [motion]  # The head also reads statistics of the optical flow. See docs/extra_inputs.md.
PROBE:
  LR_FACTORS: [0.1, 1, 10]
  DECAY_FACTORS: [0.1, 1, 10, 100]
SOLVER:
  OPTIMIZING_METHOD: adam
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.01
  ZERO_WD_1D_PARAM: True
  MAX_EPOCH: 30
# No BEST_METRIC: choosing among all epochs of all heads would overfit a small validation set.
TRAIN: {BATCH_SIZE: 32, EVAL_PERIOD: 10, KEEP_LAST: 1, NUM_WORKERS: 0}
VAL: {NUM_WORKERS: 0}
TEST: {BATCH_SIZE: 8}  # The batch size of feature extraction, in views.
# The workers decode while the backbone runs. Training and validation only read cached features.
DATA_LOADER: {NUM_WORKERS: 2, DROP_LAST: False}
LOG_PERIOD: 100
LOG_MODEL_INFO: False
NUM_GPUS: auto  # Use one GPU if available, and otherwise the CPU.
OUTPUT_DIR: output/finetune/frozen
