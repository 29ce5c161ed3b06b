"""Which inputs are live, and opening one with FFmpeg confined to it."""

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

from slowvid.datasets.decoder.container import VideoStream, stated_size, video_stream
from slowvid.datasets.decoder.video import MAX_PIXELS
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
# These hold video themselves. Playlists and session descriptions, which name other URLs, do not.
_FORMATS = (
    "asf,avi,flv,h264,hevc,ivf,jpeg_pipe,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpjpeg,nut,ogg,"
    "yuv4mpegpipe"
)
# By default FFmpeg looks at five seconds of a stream before it gives the first frame.
_OPTIONS = {"analyzeduration": "500000"}
# What a sender that is not up yet causes.
_PASSING = (ConnectionError, TimeoutError, EOFError, av.ExitError, av.HTTPNotFoundError)


@dataclass(frozen=True)
class LiveSource:
    kind: Literal["pipe", "named pipe", "camera", "url"]
    #: Fit to print.
    name: str
    address: str = field(repr=False)

    @property
    def may_return(self) -> bool:
        """Whether there can be more after its end."""
        return self.kind != "pipe"

    @contextlib.contextmanager
    def open(self) -> Iterator[VideoStream]:
        """Raises `DecodeError` if waiting may help, and else `UserError`."""
        with contextlib.ExitStack() as stack:
            try:
                container = stack.enter_context(self._container(stack))
            except (av.FFmpegError, OSError) as error:
                # FFmpeg's own error holds the whole URL.
                raise self._refusal(error) from None
            try:
                stream = video_stream(self.name, container)
            except DecodeError as error:
                raise UserError(str(error)) from None
            size = container.size or 0  # Only a file has one.
            head = os.pread(0, 128, 0) if size and self.address == STANDARD_INPUT else b""
            yield VideoStream(
                self.name, container, stream, bool(size) and stated_size(head, stream) > size
            )

    def _container(self, stack: contextlib.ExitStack) -> InputContainer:
        address, kind, options = self.address, None, {**_OPTIONS, "format_whitelist": _FORMATS}
        timeout: float | None = SILENCE_SECONDS
        if self.kind == "camera":
            kind, options = "v4l2", _OPTIONS
        elif self.kind == "url":
            scheme, _, rest = address.partition(":")
            address = f"{(scheme := scheme.lower())}:{rest}"
            options |= {"protocol_whitelist": _PROTOCOLS[scheme], "max_redirects": "0"}
            if "tls" in _PROTOCOLS[scheme]:
                # FFmpeg checks no certificate unasked, and its wheel does not know this system's.
                authorities = ssl.get_default_verify_paths().cafile
                options |= {"tls_verify": "1"} | ({"ca_file": authorities} if authorities else {})
            if scheme.startswith("rtsp"):
                options |= {"format_whitelist": "rtsp", "rtsp_transport": "tcp"}
                options |= {"allowed_media_types": "video"}
        else:
            # A named pipe waits here for its writer.
            descriptor = os.dup(0) if address == STANDARD_INPUT else os.open(address, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            address, timeout = "fd:", None
            options |= {"fd": str(descriptor), "protocol_whitelist": "fd"}
        return av.open(
            address,
            format=kind,
            options={"threads": "1", "max_pixels": str(MAX_PIXELS)},
            container_options=options,
            metadata_errors="ignore",
            timeout=timeout,
        )

    def _refusal(self, error: av.FFmpegError | OSError) -> UserError:
        what = f"{self.name}: {cause_of(error)}."
        if isinstance(error, _PASSING) or error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH):
            return DecodeError(what)
        if isinstance(error, ValueError) and self.kind != "camera":
            what += " Send MPEG-TS, Matroska or another stream. Playlists are not followed."
        elif self.kind == "url" and error.errno == errno.EIO:
            what += " Check its host's name and its certificate. Redirects are not followed."
        return UserError(what)


def cause_of(error: av.FFmpegError | OSError) -> str:
    is_silence = isinstance(error, av.ExitError)
    return f"nothing came for {SILENCE_SECONDS} s" if is_silence else str(error.strerror)


def live_source(name: str, urls_are_files: bool = False) -> LiveSource | None:
    """Return None for a file or folder. `name` must be the user's own word, never a list's."""
    if name == STANDARD_INPUT:
        if os.isatty(0):
            raise UserError("Standard input is a terminal. Pipe a video into it.")
        return LiveSource("pipe", "stdin", name)
    try:
        mode = os.stat(path := os.path.expanduser(name)).st_mode
    except (OSError, ValueError):
        scheme, is_url, _ = name.lower().partition("://")
        is_file = urls_are_files and scheme.startswith("http")
        is_stream = is_url and scheme in _PROTOCOLS and not is_file
        return LiveSource("url", _printable(name), name) if is_stream else None
    if stat.S_ISFIFO(mode):
        # Such as /dev/stdin, or the shell's <(...), lead to no file.
        is_named = os.path.exists(os.path.realpath(path))
        return LiveSource("named pipe" if is_named else "pipe", name, path)
    is_camera = stat.S_ISCHR(mode) and os.path.realpath(path).startswith("/dev/video")
    return LiveSource("camera", name, path) if is_camera else None


def _printable(url: str) -> str:
    scheme, _, rest = url.partition("://")
    login, _, place = rest.rpartition("@")
    if re.search("[/?#]", login):
        # A part of the password would be taken for the host, and the rest be printed as the path.
        raise UserError(
            f"Cannot tell where the password of the {scheme} URL ends. Write / ? # in a password "
            "as %2F %3F %23, and an @ after the host as %40."
        )
    return f"{scheme}://" + re.sub(f"(?is)({SECRET_START}).*", r"\1REDACTED", place)
