"""Telling live sources from files, and opening a source so that FFmpeg reaches nothing else."""

import contextlib
import errno
import os
import re
import ssl
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import av
from av.container import InputContainer

from slowvid.datasets.decoder.container import OpenedVideo, stated_size, video_stream
from slowvid.datasets.decoder.video import MAX_PIXELS
from slowvid.inference.live.http_stream import HttpStream
from slowvid.utils.errors import SECRET_START, DecodeError, UserError

STANDARD_INPUT = "-"
#: A connection that is silent for this long counts as lost.
SILENCE_SECONDS = 10
# By scheme: what FFmpeg may use to reach the URL.
_PROTOCOLS = {
    "rtsp": "tcp",
    "rtsps": "tcp,tls",
    "http": "http,tcp",
    "https": "https,tcp,tls",
    "tcp": "tcp",
    "udp": "udp",
}
# The allowed container formats. Playlists and session descriptions would name other URLs.
_FORMATS = (
    "asf,avi,flv,h264,hevc,ivf,jpeg_pipe,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpjpeg,nut,ogg,"
    "yuv4mpegpipe"
)
# By default FFmpeg looks at five seconds of a stream before it gives the first frame.
_OPTIONS = {"analyzeduration": "500000"}
# The errors that a sender causes while it is not up yet.
_TRANSIENT_ERRORS = (ConnectionError, TimeoutError, EOFError, av.ExitError, av.HTTPNotFoundError)


@dataclass(frozen=True)
class LiveSource:
    """A pipe, a camera or a network stream."""

    kind: Literal["pipe", "named pipe", "camera", "url"]
    #: The address without any password or token, for messages.
    name: str
    address: str = field(repr=False)

    @property
    def can_reconnect(self) -> bool:
        """Whether more video may come after the stream has ended."""
        return self.kind != "pipe"

    @contextlib.contextmanager
    def open(self, with_audio: bool = False) -> Iterator[OpenedVideo]:
        """Connect. A failure is a `DecodeError` if trying again may help, else a `UserError`."""
        with contextlib.ExitStack() as stack:
            try:
                container = stack.enter_context(self._open_container(stack, with_audio))
            except (av.FFmpegError, OSError) as error:
                # FFmpeg's error holds the whole URL, with any password.
                raise self._connection_error(error) from None
            try:
                stream = video_stream(self.name, container)
            except DecodeError as error:
                raise UserError(str(error)) from None
            is_cut_off = False
            if container.size:  # Only a file has a size.
                head = os.pread(0, 128, 0) if self.address == STANDARD_INPUT else b""
                is_cut_off = stated_size(head, stream) > container.size
            yield OpenedVideo(self.name, container, stream, is_cut_off)

    def _open_container(self, stack: contextlib.ExitStack, with_audio: bool) -> InputContainer:
        """Open the source with FFmpeg. `stack` closes any file descriptor that this opens."""
        address: str | HttpStream = self.address
        container_format = None
        options = {**_OPTIONS, "format_whitelist": _FORMATS}
        timeout: float | None = SILENCE_SECONDS
        if self.kind == "camera":
            container_format, options = "v4l2", _OPTIONS
        elif self.kind == "url":
            scheme, _, rest = self.address.partition(":")
            scheme = scheme.lower()
            address = f"{scheme}:{rest}"
            options |= _url_options(scheme, with_audio)
            if scheme.startswith("http") and (stream := _endless_response(stack, address, options)):
                address, container_format, timeout = stream, stream.format, None
                options = {**_OPTIONS, "format_whitelist": _FORMATS, "protocol_whitelist": "none"}
        else:
            # Opening a named pipe blocks until it has a writer.
            is_stdin = self.address == STANDARD_INPUT
            descriptor = os.dup(0) if is_stdin else os.open(self.address, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            address, timeout = "fd:", None
            options |= {"fd": str(descriptor), "protocol_whitelist": "fd"}
        return av.open(
            address,
            mode="r",
            format=container_format,
            options={"threads": "1", "max_pixels": str(MAX_PIXELS)},
            container_options=options,
            metadata_errors="ignore",
            timeout=timeout,
        )

    def _connection_error(self, error: av.FFmpegError | OSError) -> UserError:
        message = f"{self.name}: {cause_of(error)}."
        is_unreachable = error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH)
        if isinstance(error, _TRANSIENT_ERRORS) or is_unreachable:
            return DecodeError(message)
        if isinstance(error, ValueError) and self.kind != "camera":
            message += " Send MPEG-TS, Matroska or another stream. Playlists are not followed."
        elif self.kind == "url" and error.errno == errno.EIO:
            message += " Check its host's name and its certificate. Redirects are not followed."
        return UserError(message)


def _endless_response(
    stack: contextlib.ExitStack, url: str, options: dict[str, str]
) -> HttpStream | None:
    """Request an HTTP URL. Returns None if it is a file, in which FFmpeg itself must seek."""
    options = options | {"format_whitelist": "data", "probesize": "32"}
    response = av.open(url, "r", "data", container_options=options, timeout=SILENCE_SECONDS)
    stack.enter_context(response)
    if response.size:
        response.close()
        return None
    return HttpStream(response)


def _url_options(scheme: str, with_audio: bool) -> dict[str, str]:
    """Return FFmpeg's options for a URL, which keep it from connecting anywhere else."""
    options = {"protocol_whitelist": _PROTOCOLS[scheme], "max_redirects": "0"}
    if "tls" in _PROTOCOLS[scheme]:
        # FFmpeg checks certificates only on request, and PyAV's build lacks this system's CA file.
        options["tls_verify"] = "1"
        ca_file = ssl.get_default_verify_paths().cafile
        if ca_file:
            options["ca_file"] = ca_file
    if scheme.startswith("rtsp"):
        options["format_whitelist"] = "rtsp"
        options["rtsp_transport"] = "tcp"
        options["allowed_media_types"] = "video+audio" if with_audio else "video"
    return options


def cause_of(error: av.FFmpegError | OSError) -> str:
    """Describe an error of FFmpeg without the URL that it opened."""
    if isinstance(error, av.ExitError):  # PyAV's timeout.
        return f"nothing came for {SILENCE_SECONDS} s"
    return str(error.strerror)


def live_source(name: str, urls_are_files: bool = False) -> LiveSource | None:
    """Return the live source that a name stands for, or None for a file or a folder.

    Args:
        name: What the user typed. Never pass a name from a list file, which may come from anyone.
        urls_are_files: Take HTTP and HTTPS URLs for files to download, as `DATA.ALLOW_URLS` says.
    """
    if name == STANDARD_INPUT:
        if os.isatty(0):
            raise UserError("Standard input is a terminal. Pipe a video into it.")
        return LiveSource("pipe", "stdin", name)
    path = os.path.expanduser(name)
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        scheme, separator, _ = name.lower().partition("://")
        is_download = urls_are_files and scheme.startswith("http")
        if separator and scheme in _PROTOCOLS and not is_download:
            return LiveSource("url", _without_credentials(name), name)
        return None
    if stat.S_ISFIFO(mode):
        # An anonymous pipe, such as /dev/stdin or the shell's <(...), resolves to no file.
        is_named = os.path.exists(os.path.realpath(path))
        return LiveSource("named pipe" if is_named else "pipe", name, path)
    is_camera = stat.S_ISCHR(mode) and os.path.realpath(path).startswith("/dev/video")
    return LiveSource("camera", name, path) if is_camera else None


def _without_credentials(url: str) -> str:
    scheme, _, rest = url.partition("://")
    login, _, host_and_path = rest.rpartition("@")
    if re.search("[/?#]", login):
        # A part of the password would be taken for the host, and the rest be printed as the path.
        raise UserError(
            f"Cannot tell where the password of the {scheme} URL ends. Write / ? # in a password "
            "as %2F %3F %23, and an @ after the host as %40."
        )
    return f"{scheme}://" + re.sub(f"(?is)({SECRET_START}).*", r"\1REDACTED", host_and_path)
