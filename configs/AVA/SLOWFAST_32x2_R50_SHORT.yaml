# Fine-tunes a Kinetics checkpoint (TRAIN.CHECKPOINT_FILE_PATH) on AVA 2.2. See docs/detection.md.
_BASE_: ../Kinetics/SLOWFAST_8x8_R50.yaml
TRAIN: {DATASET: ava, EVAL_PERIOD: 5}
TEST: {BATCH_SIZE: 8}
DATA: {TEST_CROP_SIZE: 224}
DETECTION: {ENABLE: True}
# A person detector's boxes, from PySlowFast's ava_annotations.tar, are trained on too.
AVA:
  DETECTION_SCORE_THRESH: 0.8
  TRAIN_PREDICT_BOX_LISTS:
    - person_box_67091280_iou90/ava_detection_train_boxes_and_labels_include_negative_v2.2.csv
  TEST_PREDICT_BOX_LISTS: [person_box_67091280_iou90/ava_detection_val_boxes_and_labels.csv]
MODEL: {NUM_CLASSES: 80, HEAD_ACT: sigmoid, LOSS_FUNC: bce}
# The last stage dilates instead of striding, so the total spatial stride is 16.
RESNET:
  SPATIAL_STRIDES: [[1], [2], [2], [1]]
  SPATIAL_DILATIONS: [[1], [1], [1], [2]]
BN: {USE_PRECISE_STATS: False}
SOLVER:
  MAX_EPOCH: 20
  LR_POLICY: steps_with_relative_lrs
  STEPS: [0, 10, 15]
  LRS: [1, 0.1, 0.01]
  WARMUP_EPOCHS: 5
  WARMUP_START_LR: 0.000125
  WEIGHT_DECAY: 1e-7
