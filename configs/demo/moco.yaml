# MoCo learns patterns and their motion without labels. The videos are generated.
_BASE_: simclr.yaml
CONTRASTIVE: {TYPE: moco, QUEUE_LEN: 128, MOCO_MULTI_VIEW_QUEUE: True, MOMENTUM: 0.9}
OUTPUT_DIR: output/demo/moco
