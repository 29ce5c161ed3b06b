"""How soon a job must end after a fault, and what it must say."""

DEADLINE = 90  # Far above the timeouts set here, so that a busy machine does not matter.


def failure(job):
    """Wait for a job that must fail, and return its output."""
    assert 0 not in job.wait(DEADLINE), job.output
    assert "Traceback" not in job.output
    return job.output
