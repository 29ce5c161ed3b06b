# Regression of how fast, and which way, the digits move: a number from -4 to 4 pixels a frame.
_BASE_: classify.yaml
TASK_NAME: regression
OUTPUT_DIR: output/demo/regression
