# Teaches ImageNet's ResNet-18 what a frozen X-CLIP run has learnt. See docs/distillation.md.
# Add DATA.PATH_TO_DATA_DIR, and DISTILL.TEACHER unless frozen.yaml ran with its default OUTPUT_DIR.
_BASE_: imagenet_resnet18.yaml
DISTILL:
  TEACHER: output/finetune/frozen
  TEACHER_INPUT: video  # The teacher's run has cached its features, so its backbone never runs.
  LOGIT_WEIGHT: 1
  FEATURE_WEIGHT: 1
  LABEL_WEIGHT: 1
TEST: {NUM_ENSEMBLE_VIEWS: 1, NUM_SPATIAL_CROPS: 1}  # Twelve views would cost half the teacher.
DATA: {WHOLE_PICTURE: True}  # A single central crop would miss the edges of the picture.
SOLVER: {MAX_EPOCH: 10}
TRAIN: {EVAL_PERIOD: 5}
OUTPUT_DIR: output/finetune/distill
