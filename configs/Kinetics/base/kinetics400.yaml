# What every Kinetics-400 config shares. Give DATA.PATH_TO_DATA_DIR on the command line.
NUM_GPUS: 8
MODEL: {NUM_CLASSES: 400}
TRAIN: {DATASET: kinetics, CHECKPOINT_PERIOD: 1, KEEP_LAST: 3, MIXED_PRECISION: True}
TEST: {BATCH_SIZE: 64}
