# A ResNet-50 whose blocks convolve over time, and then over space.
_BASE_: base/resnet50.yaml
MODEL: {MODEL_NAME: R2Plus1D, ARCH: r2plus1d}
DATA: {NUM_FRAMES: 16, SAMPLING_RATE: 4}
SOLVER: {BASE_LR_SCALE_NUM_SHARDS: True}
