_BASE_: tiny_classification.yaml
TASK_NAME: regression
SOLVER: {BASE_LR: 0.002}
