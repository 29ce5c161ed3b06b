# Trains as ref_youtube_vos.yaml does, and then tests on Ref-DAVIS17, as papers do.
_BASE_: ref_youtube_vos.yaml
TEST:
  ENABLE: True
  SETS: [davis]
SETS:
  davis:
    TEST: {DATASET: ref_davis}
    DATA: {PATH_TO_DATA_DIR: data/ref_davis}
    REFVOS: {DATA: {TEST_SPLIT: val}}
