"""The interface that every reader of a list or annotation format implements."""

from collections.abc import Sequence
from typing import Protocol

from slowvid.datasets.catalog.listing import Listing

#: What to tell a user whose list names videos that do not exist.
MISSING_VIDEOS_ADVICE = (
    "Correct the paths, say where they start with DATA.PATH_PREFIX, or leave these videos out with "
    "DATA.SKIP_MISSING True."
)


class ListReader(Protocol):
    """Reads one file format. `DatasetLayout.open_list` chooses the reader for a file."""

    #: The file or folder that is read.
    path: str
    #: Those of "train", "val" and "test" that the file assigns rows to. Empty if it assigns none.
    splits: frozenset[str]

    def read(self, roots: Sequence[str], split: str = "") -> Listing:
        """Read the rows of one split.

        Args:
            roots: The folders at which the rows' relative paths may start, the likeliest first.
            split: Read only the rows that the file assigns to this split. If `splits` is empty,
                all rows are read. The empty string also asks for all rows.

        Returns:
            The rows, with their mistakes recorded for the caller to report.
        """
        ...
