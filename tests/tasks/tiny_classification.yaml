# Blocks that start as the identity, and norms of two samples, learn nothing in so few steps.
_BASE_: ../engine/tiny.yaml
BN: {NORM_TYPE: sync_batchnorm, GLOBAL_SYNC: True}
RESNET: {ZERO_INIT_FINAL_BN: False}
SOLVER: {MAX_EPOCH: 5}
