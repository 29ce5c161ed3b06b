"""Writing and reading FSDP's sharded tensors, as a folder of `torch.distributed.checkpoint`."""

import contextlib
import io
import os
import pickle
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.filesystem import FileSystem

from slowvid.checkpoint.files import cannot_save
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, pathmgr

# The names that torch's pickled index needs to describe tensors. Any other name could run code.
_INDEX_CLASSES = {
    "torch": {"Size", "float16", "bfloat16", "float32", "float64"},
    "torch.serialization": {"_get_layout"},
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.distributed.checkpoint.metadata": {
        *("Metadata", "MetadataIndex", "StorageMeta", "TensorStorageMetadata"),
        *("ChunkStorageMetadata", "TensorProperties", "_MEM_FORMAT_ENCODING"),
    },
}


def write_shards(folder: str, tensors: Mapping[str, Tensor]) -> dict[str, int]:
    """Write this rank's shards, and return every file's CRC-32. All ranks must call this."""
    file_system = _PathManagerFileSystem()
    writer = dcp.FileSystemWriter(folder, sync_files=False)
    writer.fs, writer.path = file_system, folder
    _run(lambda: dcp.save(dict(tensors), storage_writer=writer))
    checksums: dict[str, int] = {}
    for checksums_of_rank in du.all_gather_unaligned(file_system.checksums):
        checksums.update(checksums_of_rank)
    return checksums


def read_shards(folder: str, tensors: Mapping[str, Tensor]) -> None:
    """Fill the tensors in place, resharding them as needed. All ranks must call this."""
    _run(lambda: dcp.load(dict(tensors), storage_reader=_Reader(folder)))


def _run(action: Callable[[], object]) -> None:
    """Save or load. If that fails, raise the first rank's error and not torch's wrapper."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            action()
    except dcp.CheckpointException as error:
        cause, _traceback = next(iter(error.failures.values()))
        raise cause from None


class _UnclosableBuffer(io.BytesIO):
    """A buffer that keeps its content when torch closes it."""

    def close(self) -> None:
        pass


class _PathManagerFileSystem(FileSystem):
    """Reads and writes through `pathmgr`, so that object storage works, and records checksums."""

    def __init__(self) -> None:
        self.checksums: dict[str, int] = {}

    @contextlib.contextmanager
    def create_stream(self, path: Any, mode: str) -> Iterator[Any]:
        if mode == "rb":
            with pathmgr.open(path, mode) as file:
                yield file
            return
        buffer = _UnclosableBuffer()
        yield buffer
        path = path.removesuffix(".tmp")
        self.checksums[os.path.basename(path)] = zlib.crc32(buffer.getbuffer())
        try:
            with atomic_write(path) as file:
                file.write(buffer.getbuffer())
        except OSError as error:
            raise cannot_save(path, error) from None

    def concat_path(self, path: Any, suffix: str) -> str:
        return os.path.join(path, suffix)

    def exists(self, path: Any) -> bool:
        return False  # Each save has a new folder.

    def mkdir(self, path: Any) -> None:
        """`atomic_write` does this."""

    def rename(self, path: Any, new_path: Any) -> None:
        """`atomic_write` does this."""


class _IndexUnpickler(pickle.Unpickler):
    """Unpickles only the names in `_INDEX_CLASSES`."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in _INDEX_CLASSES.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name}")
        return super().find_class(module, name)


class _Reader(dcp.FileSystemReader):
    """torch's reader of shards, with an unpickler that cannot run code from the folder."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.fs, self.path = _PathManagerFileSystem(), folder
        path = os.path.join(folder, ".metadata")
        with pathmgr.open(path, "rb") as file:
            try:
                self._index = _IndexUnpickler(file).load()
            except pickle.UnpicklingError as error:
                raise UserError(
                    f"{path} holds Python objects ({error}), and reading them could run code."
                ) from None

    def read_metadata(self, *args: Any, **kwargs: Any) -> dcp.Metadata:
        return self._index
