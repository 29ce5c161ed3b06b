# Fine-tunes ImageNet's ResNet-18 on a few hundred short videos. See docs/fine_tuning.md.
# Add DATA.PATH_TO_DATA_DIR. The weights need the `hub` extra.
TRAIN:
  CHECKPOINT_FILE_PATH: timm/resnet18.a1_in1k
  # The stem sees each frame plus twice its difference from the previous frame. [] turns this off.
  CHECKPOINT_STEM_TAPS: [-2, 3, 0]
  BATCH_SIZE: 16
  MIXED_PRECISION: True
  EVAL_PERIOD: 4
TEST: {BATCH_SIZE: 24, NUM_ENSEMBLE_VIEWS: 4, NUM_SPATIAL_CROPS: 3}
DATA:
  NUM_FRAMES: 4
  SAMPLING_RATE: 3
  TARGET_FPS: 25
  USE_OFFSET_SAMPLING: True
  TRAIN_CROP_SIZE: 96
  TRAIN_JITTER_SCALES_RELATIVE: [0.3, 1.0]
  TRAIN_JITTER_ASPECT_RELATIVE: [0.75, 1.33]
  TRAIN_JITTER_SCALES: [112, 112]  # Only validation uses this short side.
  TEST_CROP_SIZE: 112  # Training crops zoom in, so a larger frame shows people at the same size.
  SSL_COLOR_JITTER: True
  COLOR_RND_GRAYSCALE: 0.3
  MEAN: [0.485, 0.456, 0.406]
  STD: [0.229, 0.224, 0.225]
DATA_LOADER: {NUM_WORKERS: 0}
MODEL: {MODEL_NAME: ResNet, ARCH: i3d, DROPOUT_RATE: 0.3}
RESNET:
  DEPTH: 18
  TRANS_FUNC: basic_transform
  EXPANSION: 1
  NUM_BLOCK_TEMP_KERNEL: [[0], [0], [0], [0]]  # Only the stem has temporal kernels, which is cheap.
SOLVER:
  OPTIMIZING_METHOD: adamw
  BASE_LR: 0.0015
  WEIGHT_DECAY: 0.05
  MAX_EPOCH: 20
  WARMUP_EPOCHS: 0.3
  WARMUP_START_LR: 0.00005
  LR_MULTIPLIERS: [[head, 5]]
  FREEZE: [[s1, -1], [s2, -1]]
  FROZEN_LAYERS_EVAL: False  # The stem sees motion too, so the batch norm statistics must adapt.
NUM_GPUS: auto  # Use one GPU if available, and otherwise the CPU.
OUTPUT_DIR: output/finetune/imagenet_resnet18
