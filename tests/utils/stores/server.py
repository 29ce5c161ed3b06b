"""A real S3 server on loopback."""

import os
import subprocess
import urllib.request

import psutil

from tests.support import free_port, wait_for

KEY, SECRET = "dummy-access-key", "dummy-secret-key"


class Minio:
    def __init__(self, folder):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        #: All that a client needs, so that it looks nowhere else.
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_S3": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "NO_PROXY": "127.0.0.1",
        }

    def start(self):
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(self.folder)}
        self.process = subprocess.Popen(
            ["minio", "server", "--quiet", "--address", self.address, str(self.folder / "disk")],
            env={"PATH": os.environ["PATH"], "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
            | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(self._is_ready)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def bytes_sent(self):
        """By the kernel's count of all that the server has written."""
        return psutil.Process(self.process.pid).io_counters().write_chars

    def _is_ready(self):
        assert self.process.poll() is None, "MinIO did not start."
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"{self.url}/minio/health/cluster", timeout=5):
                return True
        except OSError:
            return False
