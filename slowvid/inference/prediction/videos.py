"""`slowvid predict`: going through many videos, so that no bad one costs the others' results."""

import glob
import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tqdm import tqdm

from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.datasets.upkeep.isolation import Heartbeat, Isolated
from slowvid.datasets.writing import CONTAINERS
from slowvid.inference.prediction.captions import Captions
from slowvid.inference.prediction.tables import ScoreTable
from slowvid.inference.viewer import Spacing, Viewer, Window
from slowvid.utils.errors import DecodeError, UserError, without_secrets
from slowvid.utils.files import PARTIAL_SUFFIX, require_writable

logger = logging.getLogger(__name__)


class Prediction:
    """The network runs here. Whatever decodes runs in a process that may crash or hang."""

    def __init__(
        self,
        viewer: Viewer,
        spacing: Spacing | None,
        table: ScoreTable,
        drawings: Mapping[str, str],
        timeout: float,
    ) -> None:
        self.viewer, self.spacing, self.table, self.drawings = viewer, spacing, table, drawings
        self.timeout = timeout
        self.done = 0
        self._failures: list[str] = []
        self._ending: BaseException | None = None

    def results(self, videos: Sequence[str], show_progress: bool) -> Iterator[tuple[str, Window]]:
        """What ends this early is kept back, so that a file of the results so far can be closed."""
        progress = tqdm(videos, unit="video", leave=False, disable=not show_progress or None)
        try:
            with Isolated(self._read, self.timeout) as read:
                for video in progress:
                    try:
                        yield from self._results_of(video, read(video))
                        self.done += 1
                    except DecodeError as error:
                        self._failures.append(str(error))
        except (KeyboardInterrupt, Exception) as error:
            self._ending = error

    def raise_what_went_wrong(self) -> None:
        causes = "".join(f"\n  {failure}" for failure in self._failures)
        problems = [f"{len(self._failures)} video(s) went wrong:{causes}"] if causes else []
        if self._ending and not isinstance(self._ending, UserError):
            if problems:
                logger.warning(without_secrets(problems[0]))
            raise self._ending
        if problems := problems + ([str(self._ending)] if self._ending else []):
            raise UserError("\n".join(problems))

    def _read(self, video: str, heartbeat: Heartbeat) -> Iterator[WindowViews]:
        self.viewer.heartbeat = heartbeat
        return self.viewer.read(video, self.spacing)

    def _results_of(self, video: str, read: Iterator[WindowViews]) -> Iterator[tuple[str, Window]]:
        captions = Captions() if video in self.drawings else None
        for views in read:
            window = self.viewer.evaluate("scores", video, views)
            yield without_secrets(video), window
            if captions:
                captions.add(window.start, window.end, self.table.summary(window.values))
        if captions:
            self._draw(video, captions)

    def _draw(self, video: str, captions: Captions) -> None:
        path, fps = self.drawings[video], self.viewer.cfg.DATA.TARGET_FPS

        def write(video: str, heartbeat: Heartbeat) -> Iterator[str]:
            yield captions.write(self.viewer.open(video), path, fps, heartbeat)

        try:
            with Isolated(write, self.timeout) as draw:
                for warning in filter(None, draw(video)):
                    logger.warning(without_secrets(warning))
        except Exception as error:
            self._failures.append(f"{video} was not drawn: {error}")
        finally:
            # A process that is killed leaves its unfinished file.
            for partial in glob.glob(f"{glob.escape(path)}.*{PARTIAL_SUFFIX}"):
                os.remove(partial)


def drawing_paths(videos: Sequence[str], target: str) -> dict[str, str]:
    """Return where each labelled copy goes. In a folder they keep their places among themselves."""
    suffix = "" if os.path.isdir(target) else os.path.splitext(target)[1].lower()
    if suffix in CONTAINERS and len(videos) == 1:
        paths = [target]
    elif suffix in VIDEO_EXTENSIONS or os.path.isfile(target):
        raise UserError(
            f"--draw {target}: name a folder or, for one video, a {', '.join(CONTAINERS)} file."
        )
    else:
        places = [os.path.abspath(without_secrets(video)) for video in videos]
        root = os.path.commonpath([os.path.dirname(place) for place in places])
        names = [os.path.relpath(place, root) for place in places]
        stems = Counter(os.path.splitext(name)[0] for name in names)
        # a.avi and a.mkv must not both become a.mp4.
        names = [s if stems[s := os.path.splitext(name)[0]] == 1 else name for name in names]
        paths = [os.path.join(target, f"{name}.mp4") for name in names]
    for video, path in zip(videos, paths, strict=True):
        folder = os.path.dirname(os.path.realpath(path))
        beside = suffix not in CONTAINERS and folder == os.path.dirname(os.path.realpath(video))
        if beside or folder == os.path.realpath(video):
            raise UserError(f"--draw: {path} would lie among the inputs. Name another folder.")
    if taken := next((path for path in paths if os.path.exists(path)), None):
        raise UserError(f"--draw: {taken} exists. Remove it, or name another place.")
    if len(set(paths)) < len(paths):
        [(shared, _)] = Counter(paths).most_common(1)
        raise UserError(f"--draw: several videos would become {shared}. Draw them apart.")
    require_writable(os.path.dirname(target) if suffix in CONTAINERS else target)
    return dict(zip(videos, paths, strict=True))
