"""The fork server imports this first, and so does once what each forked process would repeat."""

import gc

from slowvid.checkpoint.code_record import _package_versions
from slowvid.config import load_config
from tests import demo_data
from tests.support import GC_THRESHOLD, ROOT

gc.set_threshold(GC_THRESHOLD)
demo_data.share_between_runs()

# These fill caches that every job needs.
load_config(ROOT / "tests/engine/tiny.yaml")
_package_versions()
