# The file name counts the slow pathway's frames, and DATA counts the fast pathway's.
_BASE_: base/resnet50.yaml
MODEL: {MODEL_NAME: SlowFast, ARCH: slowfast}
DATA: {NUM_FRAMES: 32, SAMPLING_RATE: 2}
SLOWFAST: {ALPHA: 8, FUSION_KERNEL_SZ: 5}
