# Both multigrid cycles, with mixup, repeated augmentation and precise batch norm.
_BASE_: ../engine/tiny.yaml
MULTIGRID:
  LONG_CYCLE: True
  LONG_CYCLE_FACTORS: [[0.5, 1], [1, 1]]
  SHORT_CYCLE: True
  SHORT_CYCLE_FACTORS: [0.7]
  BN_BASE_SIZE: 6
  EPOCH_FACTOR: 1.25
SOLVER:
  BASE_LR: 0.0005  # The cycles raise it. Much more, and chance decides whether the loss falls.
  LR_POLICY: steps_with_relative_lrs
  STEPS: [0, 3]
  LRS: [1, 0.1]
  MAX_EPOCH: 4
AUG: {ENABLE: True, NUM_SAMPLE: 2, AA_TYPE: rand-m5-n1-inc1}
MIXUP: {ENABLE: True}
RESNET: {DEPTH: 10}
MODEL: {FC_INIT_STD: 0.3}
BN: {USE_PRECISE_STATS: True, NUM_BATCHES_PRECISE: 2}
