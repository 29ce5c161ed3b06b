import logging

from slowvid.results.logged_warnings import logged_warnings
from slowvid.utils.logging import logging_to_file
from tests.engine.runs import TINY
from tests.inference.support import QUIET
from tests.support import run_here

logger = logging.getLogger("slowvid.test")


def test_the_warnings_of_a_failed_job_are_left_out(tmp_path):
    assert logged_warnings(str(tmp_path)) == ([], [])
    with logging_to_file(str(tmp_path / "stdout.log")):
        logger.warning("Of a job that fails.")
        logger.error("It failed.")
        for _ in range(2):
            logger.warning("Two\nlines.")
            logger.info("json_stats: {}")
        logger.error("Stopped.")
        logger.warning("The last.")
    assert logged_warnings(str(tmp_path)) == (["Two\nlines.", "The last."], [])


def test_a_fresh_start_forgets_the_earlier_runs_warnings(tmp_path):
    short = (*QUIET, "TEST.ENABLE", False, "TRAIN.EVAL_PERIOD", 0)
    with logging_to_file(str(tmp_path / "stdout.log")):
        logger.warning("Of the first run.")
    run_here(TINY, tmp_path, *short)
    assert logged_warnings(str(tmp_path)).earlier == ["Of the first run."]
    run_here(TINY, tmp_path, *short, "TRAIN.AUTO_RESUME", False)
    assert "Of the first run." not in str(logged_warnings(str(tmp_path)))


def test_a_resumed_run_tells_its_latest_jobs_warnings_from_earlier_ones(tmp_path):
    with logging_to_file(str(tmp_path / "stdout.log")):
        for warnings in (["Mended.", "Lasting."], ["Lasting.", "New."]):
            logger.info("World size 1")
            for warning in warnings:
                logger.warning(warning)
            logger.info("json_stats: {}")
        logger.info("World size 1")
        logger.warning("Of a job that fails.")
        logger.error("It failed.")
    assert logged_warnings(str(tmp_path)) == (["Lasting.", "New."], ["Mended."])
