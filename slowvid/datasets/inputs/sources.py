"""Where the audio and the per-frame arrays of a clip come from."""

import functools
import os

import numpy as np

from slowvid.datasets.decoder.audio import AudioBuffer
from slowvid.datasets.decoder.video import Video
from slowvid.datasets.inputs.grey_frames import small_grey_frame
from slowvid.utils.errors import DecodeError
from slowvid.utils.files import is_file, is_folder, is_local, pathmgr


class ClipSource:
    """The whole video, or the live stream, from which clips are cut.

    Times are seconds from its first frame. This base class has neither audio nor files.

    Args:
        name: The video's path, or the name of the stream.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def has_audio(self) -> bool:
        """Whether the video has an audio stream."""
        return False

    def has_file(self, suffix: str) -> bool:
        """Tell whether there is a file with this suffix beside the video."""
        return False

    def file(self, suffix: str) -> str:
        """Return a local path of the file with this suffix, or raise `DecodeError`."""
        raise DecodeError(f"{self.name} is not a file, so it has no {suffix} file beside it.")

    def rows(self, suffix: str, frame_indices: np.ndarray) -> np.ndarray:
        """Return the rows of these frames from the per-frame array with this suffix."""
        raise DecodeError(f"{self.name} is not a file, so it has no {suffix} file beside it.")

    def decoded_audio(self, start: float, end: float) -> AudioBuffer:
        """Return a buffer that holds at least the audio from `start` to `end`."""
        return AudioBuffer()

    def frames_played_at(self, positions: np.ndarray, fps: float) -> np.ndarray:
        """Return the frames that are shown at these whole positions of a playback at `fps`."""
        return positions


class FileSource(ClipSource):
    """A video file or a folder of frames, with the files beside it.

    Args:
        video: The whole video, not a span of it.
        path: The path beside which the files are. By default it is the video's own.
    """

    def __init__(self, video: Video, path: str = "") -> None:
        super().__init__(path or video.path)
        self.video = video
        self._latest_audio: dict[tuple[float, float], AudioBuffer] = {}
        self._arrays: dict[str, np.ndarray] = {}

    @functools.cached_property
    def has_audio(self) -> bool:
        return self.video.has_audio

    def has_file(self, suffix: str) -> bool:
        return is_file(path_beside(self.name, suffix))

    def file(self, suffix: str) -> str:
        path = path_beside(self.name, suffix)
        if not is_file(path):
            raise DecodeError(f"{self.name}: there is no {path} beside it, which the model needs.")
        return local_copy(path)

    def rows(self, suffix: str, frame_indices: np.ndarray) -> np.ndarray:
        if suffix not in self._arrays:
            self._arrays[suffix] = self._open_array(suffix)
        array = self._arrays[suffix]
        return np.array(array[np.minimum(frame_indices, len(array) - 1)], np.float32)

    def decoded_audio(self, start: float, end: float) -> AudioBuffer:
        if (start, end) not in self._latest_audio:
            self._latest_audio = {(start, end): self.video.decode_audio(start, end)}
        return self._latest_audio[start, end]

    def grey_frames(self, frame_indices: np.ndarray) -> np.ndarray:
        """Decode N frames, and return their small grey copies as N x 60 x 80."""
        distinct, places = np.unique(frame_indices, return_inverse=True)
        frames = [small_grey_frame(pixels) for pixels in self.video.pick(distinct.tolist())]
        return np.stack(frames)[places]

    def frames_played_at(self, positions: np.ndarray, fps: float) -> np.ndarray:
        timing = self.video.timing()
        # Playback shows a frame from the position that is nearest to the frame's time.
        return timing.frames_at((positions + 0.49) * (timing.fps or fps) / fps)

    def _open_array(self, suffix: str) -> np.ndarray:
        path = path_beside(self.name, suffix)
        try:
            # This reads only the .npy format, and never a pickle.
            array = np.lib.format.open_memmap(self.file(suffix), mode="r")
        except (OSError, ValueError) as error:
            raise DecodeError(f"{path}: not an array of numbers from np.save ({error}).") from None
        if array.dtype.kind not in "biuf":
            raise DecodeError(f"{path}: it holds {array.dtype}, and not real numbers.")
        num_rows, num_frames = len(np.atleast_1d(array)), self.video.timing().num_frames
        # Optical flow has no row for the last frame.
        if not max(num_frames - 1, 1) <= num_rows <= num_frames:
            raise DecodeError(
                f"{path}: it has {num_rows} rows, but the video has {num_frames} frames. Save one "
                "row for each frame that `slowvid.datasets.iter_frames` gives."
            )
        return np.atleast_1d(array)


def local_copy(path: str) -> str:
    """Return a local file's own path, or download a file from object storage."""
    return path if is_local(path) else pathmgr.get_local_path(path)


def path_beside(video: str, suffix: str) -> str:
    """Return the path of a video's file: "a/walk.mp4" and ".pose.npy" give "a/walk.pose.npy"."""
    video = video.rstrip("/")
    return (video if is_folder(video) else os.path.splitext(video)[0]) + suffix
