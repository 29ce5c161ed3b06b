# A ResNet-101 whose 3x3x3 convolutions are depthwise (ir-CSN).
_BASE_: base/resnet50.yaml
MODEL: {MODEL_NAME: CSN, ARCH: csn}
RESNET: {DEPTH: 101}
DATA: {NUM_FRAMES: 32, SAMPLING_RATE: 2}
SOLVER: {BASE_LR_SCALE_NUM_SHARDS: True}
