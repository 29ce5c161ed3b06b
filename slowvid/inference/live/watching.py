"""The arguments and results of `Predictor.watch`."""

import contextlib
import dataclasses
import os
from collections.abc import Generator, Mapping, Sequence
from typing import TypeVar

from slowvid.inference.live.cameras import Camera, CameraSetting
from slowvid.inference.live.sources import LiveSource, live_source
from slowvid.utils.errors import UserError, some_of, without_secrets

Address = str | os.PathLike[str]
#: One live source, several of them, or several by name.
Cameras = Address | Sequence[Address] | Mapping[str, Address]
Result = TypeVar("Result")


def camera_settings(
    cameras: Cameras, crop: Sequence[int] | Mapping[str, Sequence[int]] | None
) -> list[CameraSetting]:
    """Return each camera's source, under the name that its results get, and its region."""
    if isinstance(cameras, str | os.PathLike):
        cameras = [cameras]
    if isinstance(cameras, Mapping):
        sources = [
            dataclasses.replace(_require_live(address), name=name)
            for name, address in cameras.items()
        ]
    else:
        sources = [_require_live(address) for address in cameras]
    if not sources:
        raise UserError("The list of cameras is empty.")
    if not isinstance(crop, Mapping):
        return [CameraSetting(source, crop) for source in sources]
    names = [source.name for source in sources]
    for name in crop:
        if name not in names:
            raise UserError(
                f"`crop` names the camera {without_secrets(repr(name))}, but the cameras are "
                f"{some_of(map(repr, names))}. Give `cameras` as a dict to choose their names."
            )
    return [CameraSetting(source, crop.get(source.name)) for source in sources]


def with_names(
    results: Generator[tuple[Camera, Result], None, None],
) -> Generator[tuple[str, Result], None, None]:
    """Replace each result's camera by the camera's name."""
    with contextlib.closing(results):
        for camera, result in results:
            yield camera.name, result


def _require_live(address: Address) -> LiveSource:
    source = live_source(os.fspath(address))
    if source is None:
        raise UserError(
            f"{without_secrets(os.fspath(address))} is not a live source, such as a stream's URL, "
            "a pipe or /dev/video0. For a file, call `timeline` or `events`."
        )
    return source
