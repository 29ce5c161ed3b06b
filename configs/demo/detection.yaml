# A small SlowFast learns what each striped tile does. Its AVA-style data is generated.
_BASE_: classify.yaml
TRAIN: {DATASET: stripe_boxes}
DETECTION: {ENABLE: True, SPATIAL_SCALE_FACTOR: 4, ROI_XFORM_RESOLUTION: 3}
AVA:
  FPS: 8
  START_SECOND: 0
  TRAIN_GT_BOX_LISTS: [train_boxes.csv]
  TEST_PREDICT_BOX_LISTS: [val_predicted_boxes.csv]
  GROUNDTRUTH_FILE: val_boxes.csv
  LABEL_MAP_FILE: actions.pbtxt
  EXCLUSION_FILE: ""
  FULL_TEST_ON_VAL: True
DATA: {NUM_FRAMES: 8}
# The total spatial stride is only 4, so that boxes can be told apart.
RESNET: {WIDTH_PER_GROUP: 4, SPATIAL_STRIDES: [[1, 1], [1, 1], [1, 1], [1, 1]]}
MODEL: {HEAD_ACT: sigmoid, LOSS_FUNC: bce}
SOLVER: {MAX_EPOCH: 6}
OUTPUT_DIR: output/demo/detection
