"""Secrets are hidden, even in mistyped URLs, and the user's own names stay whole and distinct."""

import pytest

from slowvid.cli import short_errors
from slowvid.config.fingerprint import config_values, values_in
from slowvid.config.loading import dump_config_without_secrets
from slowvid.datasets.decoder import open_video
from slowvid.utils.errors import public_name, safe_message, without_secrets
from tests.support import make_config


@pytest.mark.parametrize(
    "address",
    [
        "me:SECRET@127.0.0.1:1/main",
        "me:SECRET@camera/main.mp4",
        "rtmp://me:a/SECRET@camera:1/main",
        "rtmp://me:/SECRET@camera/main",
        "rtmp://me:123/SECRET@camera/main",
        "rtmp://me:a@b/SECRET@camera/main",
        "rtmp://me:a?SECRET#b@camera/main",
        "rtmp://me:a SECRET@camera/main",
        "rtsp:/me:SECRET@camera/main",
        "rtsp//me:SECRET@camera/main",
        "/data/me:SECRET@camera/main",
        "videos.invalid/main.mp4?id=1&token=SECRET",
        "https:/videos.invalid/main.mp4?X-Amz-Signature=SECRET",
    ],
)
def test_an_error_hides_the_secret_of_a_mistyped_url(address):
    with pytest.raises(SystemExit) as caught, short_errors():
        open_video(address).timing()
    assert "SECRET" not in str(caught.value) and "main" in str(caught.value)


def test_an_error_keeps_what_only_looks_like_a_login(tmp_path):
    (file := tmp_path / "take:1@home.mp4").touch()
    for text in (
        f"{file}: the file is empty.",
        "10:30@door.mp4 is missing. Write to me@example.org.",
        "https://videos.invalid:8080/a@2x.mp4 and hf://owner/name@v2 cannot be read.",
    ):
        assert safe_message(text) == text


@pytest.mark.parametrize(
    "name",
    ["what?.mp4", "a:b@c", "me:pw@host/a?x=1", "s3://b/who?won=1.mp4", "https://h:80/a@2x.mp4"],
)
def test_a_name_without_a_secret_is_kept(name):
    assert public_name(name) == name


def test_urls_that_differ_only_in_their_query_stay_distinct():
    urls = [f"https://me:SECRET@host/watch?v={video}&token=SECRET" for video in ("a", "b", "a b")]
    urls += [f"rtsp://host/password=SECRET&channel={number}" for number in (1, 2)]
    names = list(map(public_name, urls))
    assert len(set(names)) == len(urls) and "SECRET" not in str(names)
    for name in names:  # Tables are pooled and printed, which must change nothing more.
        assert public_name(name) == name and without_secrets(f"{name}: 0.5") == f"{name}: 0.5"


def test_a_name_does_not_depend_on_a_password():
    first, second = (f"https://me:{word}@host/a?password={word}&v=1" for word in ("1234", "abcd"))
    assert public_name(first) == public_name(second)


def test_class_names_that_look_like_urls_are_stored_whole():
    names = ["http://ontology.invalid/action?id=1", "http://ontology.invalid/action?id=2"]
    cfg = make_config("MODEL.CLASS_NAMES", names, "DATA.PATH_PREFIX", "https://me:SECRET@host/")
    text = dump_config_without_secrets(cfg)
    assert "SECRET" not in text
    assert (
        values_in(text, "")["MODEL.CLASS_NAMES"] == config_values(cfg)["MODEL.CLASS_NAMES"] == names
    )
