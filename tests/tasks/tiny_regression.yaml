# Statistics of two clips to a rank are noise that hides what it learns.
_BASE_: tiny_classification.yaml
TASK_NAME: regression
MODEL: {FROZEN_BN: True}
SOLVER: {BASE_LR: 0.0005}
