# The verb and noun demo in a few seconds. No set's size divides by 2 or 3.
_BASE_: ../../configs/demo/verb_noun.yaml
DRIFTING_PATTERNS: {NUM_TRAIN: 19, NUM_VAL: 7, NUM_TEST: 11}
TRAIN: {BATCH_SIZE: 6, EVAL_PERIOD: 2, CHECKPOINT_PERIOD: 2}
RESNET: {WIDTH_PER_GROUP: 4, TRANS_FUNC: basic_transform, EXPANSION: 1}
SOLVER: {MAX_EPOCH: 6}
LOG_PERIOD: 2
LOG_MODEL_INFO: False
