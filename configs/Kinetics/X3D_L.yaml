# A deeper X3D-M on larger crops, with half the batch size and half the learning rate.
_BASE_: X3D_M.yaml
X3D: {DEPTH_FACTOR: 5.0}
DATA: {TRAIN_JITTER_SCALES: [356, 446], TRAIN_CROP_SIZE: 312, TEST_CROP_SIZE: 356}
TRAIN: {BATCH_SIZE: 64}
TEST: {BATCH_SIZE: 32}
SOLVER: {BASE_LR: 0.05, MAX_EPOCH: 256}
