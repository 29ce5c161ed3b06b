"""Predict, correct in a real Label Studio, export and train. `make test-label-studio` runs this."""

import json
import os
import secrets
import subprocess
import time
import urllib.error
import urllib.request

import numpy as np
import pytest

from slowvid.checkpoint.files import read_checkpoint
from slowvid.datasets.builtin.demo.sliding_digits import write_videos
from slowvid.engine import run_job
from tests.engine.runs import table
from tests.inference.support import QUIET, slowvid
from tests.support import free_port
from tests.tasks.localisation.support import config, events_of

pytestmark = pytest.mark.long

ONLY_TRAINING = ("TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False)
#: Turns off telemetry, error reports and the check for a new version.
OFFLINE = {
    "COLLECT_ANALYTICS": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
}


class Server:
    def __init__(self, port, token):
        self.url, self.token = f"http://127.0.0.1:{port}", token
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(self, path, body=None):
        headers = {"Authorization": f"Token {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        try:
            with self.opener.open(urllib.request.Request(self.url + path, data, headers)) as reply:
                return reply.read()
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path}: {error.code} {error.read()[:2000]}") from None

    def call(self, path, body=None):
        return json.loads(self.fetch(f"/api/{path}", body))

    def import_tasks(self, tasks_file, video_folder):
        """Follow the manual, and return the project's id and its tasks in their order."""
        label_config = tasks_file.with_suffix(".xml").read_text()
        project = self.call("projects/", {"title": "review", "label_config": label_config})["id"]
        self.call("storages/localfiles/", {"project": project, "path": str(video_folder)})
        written = json.loads(tasks_file.read_text())
        imported = self.call(f"projects/{project}/import?return_task_ids=true", written)
        assert imported["task_count"] == imported["prediction_count"] == len(written)
        tasks = [self.call(f"tasks/{number}/") for number in sorted(imported["task_ids"])]
        assert [task["data"] for task in tasks] == [task["data"] for task in written]
        return project, tasks

    def submit(self, task, results):
        self.call(f"tasks/{task['id']}/annotations/", {"result": results})

    def export(self, project, path):
        path.write_bytes(self.fetch(f"/api/projects/{project}/export?exportType=JSON"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    command = os.environ.get("SLOWVID_LABEL_STUDIO")
    if not command:
        pytest.skip("SLOWVID_LABEL_STUDIO does not name Label Studio's command")
    folder = tmp_path_factory.mktemp("label_studio")
    port = free_port()
    started = Server(port, secrets.token_hex(20))
    settings = OFFLINE | {"LOCAL_FILES_SERVING_ENABLED": "true", "BASE_DATA_DIR": str(folder)}
    environment = {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
    environment |= {"PATH": os.environ["PATH"], "HOME": str(folder)}
    arguments = ["start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)]
    arguments += ["--username", "test@example.com", "--password", secrets.token_hex(8)]
    arguments += ["--user-token", started.token, "--enable-legacy-api-token"]
    with open(folder / "server.log", "w") as log:
        process = subprocess.Popen(
            [command, *arguments], env=environment, cwd=folder, stdout=log, stderr=log
        )
    try:
        while True:
            assert process.poll() is None, (folder / "server.log").read_text()
            try:
                started.fetch("/health/")
                break
            except urllib.error.URLError:
                time.sleep(1)
        yield started
    finally:
        process.terminate()
        process.wait()


def path_of(task):
    return "/" + urllib.request.url2pathname(task["data"]["video"].partition("?d=")[2])


def test_events(server, tmp_path):
    folder = tmp_path / "my vidéos"
    folder.mkdir()
    write_videos(folder, count=6, seconds=16)
    run_job(config(folder, *ONLY_TRAINING, "OUTPUT_DIR", str(tmp_path / "first")))
    predict = ("predict", tmp_path / "first", *sorted(folder.rglob("*.mp4")), "--threshold", 0.1)
    slowvid(*predict, "--out", tmp_path / "events.csv")
    slowvid(*predict, "--out", tmp_path / "tasks.json", "--format", "label-studio")
    project, tasks = server.import_tasks(tmp_path / "tasks.json", folder)
    with open(path_of(tasks[0]), "rb") as video:
        assert server.fetch(tasks[0]["data"]["video"]) == video.read()

    expected = {path_of(task): [] for task in tasks}
    for row in table(tmp_path / "events.csv"):
        if row["label"]:
            expected[row["video"]].append((float(row["start"]), float(row["end"]), row["label"]))
    assert sum(map(len, expected.values())) >= 6
    # One task is changed, one is emptied, one is never reviewed, and the others are accepted.
    changed, emptied, unreviewed, *accepted = tasks
    fps = changed["data"]["timeline_fps"]
    result = changed["predictions"][0]["result"][0]
    label = result["value"]["timelinelabels"][0]
    result["value"]["ranges"] = [{"start": round(2 * fps) + 1, "end": round(5 * fps)}]
    server.submit(changed, [result])
    server.submit(emptied, [])
    for task in accepted:
        server.submit(task, task["predictions"][0]["result"])
    expected |= {path_of(changed): [(2, 5, label)], path_of(emptied): []}
    del expected[path_of(unreviewed)]

    server.export(project, tmp_path / "export.json")
    cfg = config(folder, *ONLY_TRAINING, "DATA.TRAIN_LIST", str(tmp_path / "export.json"))
    found = {str(folder / name): events for name, events in events_of(cfg, "train").items()}
    assert found.keys() == expected.keys()
    for path, events in expected.items():
        for label in {event[2] for event in events + found[path]}:
            times, wanted = ([e[:2] for e in own if e[2] == label] for own in (found[path], events))
            np.testing.assert_allclose(np.sort(times, 0), np.sort(wanted, 0), atol=1 / fps)
    run_job(cfg)
    assert list((folder / "run").rglob("*.pyth"))


def test_classes(server, checkpoint, videos, tmp_path):
    tasks_file = tmp_path / "tasks.json"
    slowvid("predict", checkpoint, *videos, "--out", tasks_file, "--format", "label-studio")
    project, tasks = server.import_tasks(tasks_file, tmp_path / "videos")
    expected = {}
    for task in tasks:
        [result] = task["predictions"][0]["result"]
        if task is tasks[0]:
            others = [name for name in "abcde" if name not in result["value"]["choices"]]
            result["value"]["choices"] = others[:1]
        server.submit(task, [result])
        expected[path_of(task)] = "abcde".index(result["value"]["choices"][0])
    server.export(project, tmp_path / "export.json")

    (tmp_path / "model.yaml").write_text(read_checkpoint(str(checkpoint))["cfg"])
    lists = (
        "DATA.TRAIN_LIST",
        tmp_path / "export.json",
        "DATA.TEST_LIST",
        tmp_path / "export.json",
    )
    options = (*QUIET, "TRAIN.EVAL_PERIOD", 0, "TRAIN.BATCH_SIZE", 3, "DATA.ALLOW_OVERLAP", True)
    slowvid(
        "run", "--cfg", tmp_path / "model.yaml", *lists, *options, "OUTPUT_DIR", tmp_path / "run"
    )
    rows = table(tmp_path / "run/test_predictions.csv")
    assert {str(tmp_path / row["video"]): int(row["label"]) for row in rows} == expected
