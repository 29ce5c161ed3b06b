# A small SlowFast learns which way, and how fast, digits move, without reading a training label.
# Its teacher is a hand-written motion matcher, which sees each clip at a larger size.
# See docs/distillation.md.
_BASE_: classify.yaml
DISTILL:
  TEACHER: ShiftMatcher
  FEATURE_WEIGHT: 1
  UNLABELLED: [train]
MOVING_DIGITS: {NUM_TRAIN: 160, NUM_VAL: 24, NUM_TEST: 48}
DATA: {NUM_FRAMES: 8}
SOLVER: {MAX_EPOCH: 8}
TRAIN: {EVAL_PERIOD: 4, CHECKPOINT_PERIOD: 4}
OUTPUT_DIR: output/demo/distill
