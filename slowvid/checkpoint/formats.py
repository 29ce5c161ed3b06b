"""The file formats of weights, told apart by content and read without running code."""

import argparse
import io
import json
import pickle
import re
import warnings
import zipfile
from typing import Any

import numpy as np
import torch

from slowvid.checkpoint.caffe2 import weights_of_blobs
from slowvid.checkpoint.pickle_protocols import in_protocol_2
from slowvid.checkpoint.sources import beside, forget_download, locate, needs_hub_extra, shown
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr
from slowvid.utils.pickles import UnsafePickle, load_plain_pickle

# Files that are often mistaken for checkpoints: a pattern for their first bytes, and what to say.
_NOT_CHECKPOINTS = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    rb"\s*<(!doctype|html|\?xml)": "a web page. Use the direct link to the file",
    rb"\x1f\x8b\x08": "a gzip archive. Unpack it",
    rb".{257}ustar": "a tar archive. Unpack it, or if a very old torch wrote it, use a newer copy",
}
_PICKLE_STARTS = (b"\x80", b"(d", b"}")
# The name of one of several Hugging Face shards, such as model-00001-of-00004.safetensors.
_SHARD = re.compile(r"-\d{5}-of-(?!00001)\d{5}\.\w+(\?|$)")


class DamagedCheckpoint(UserError):
    """The file is cut short or corrupt, so an older checkpoint may take its place."""

    @classmethod
    def at(cls, path: str) -> "DamagedCheckpoint":
        return cls(f"{shown(path)} is damaged, or is not a checkpoint.")


def parse_checkpoint(data: bytes, source: str) -> Any:
    """Return the object that a file's bytes hold.

    Caffe2's blobs are returned as a `model_state` with PyTorch names. For Hugging Face's JSON index
    of shards, the shards beside `source` are read, and their tensors returned in one dict.
    """
    if _SHARD.search(source):
        raise UserError(f"{shown(source)} is one of several shards. Name their index.json file.")
    is_json = re.match(rb'\s*\{\s*"', data[:64])
    if is_json:
        return _parse_shards(data, source)
    return _parse_file(data, shown(source))


def _parse_shards(index: bytes, source: str) -> dict[str, Any]:
    try:
        files = dict(json.loads(index)["weight_map"])
    except (ValueError, KeyError, TypeError):
        raise DamagedCheckpoint.at(source) from None
    for file in files.values():
        if not (isinstance(file, str) and re.fullmatch(r"\w[\w.-]*", file)):
            raise UserError(f"{shown(source)} names a shard that is not a file in its own folder.")
    weights = {}
    for name in sorted(set(files.values())):
        content = _read_shard(beside(source, name))
        keys_in_shard = [key for key, file in files.items() if file == name]
        for key in keys_in_shard:
            if not isinstance(content, dict) or key not in content:
                raise UserError(f"{name} lacks {key}, which {shown(source)} says is in it.")
            weights[key] = content[key]
    return weights


def _read_shard(source: str) -> Any:
    try:
        with pathmgr.open(locate(source), "rb") as file:
            return _parse_file(file.read(), shown(source))
    except OSError as error:
        raise UserError(f"Cannot read {shown(source)}: {error.strerror or error}.") from None
    except DamagedCheckpoint:
        forget_download(source)
        raise


def _parse_file(data: bytes, path: str) -> Any:
    if data[4:9] == b"\0\0\0\0{":  # The length of a JSON header in 8 bytes, then the header.
        return _parse_safetensors(data, path)
    if data.startswith(b"PK\x03\x04") or _is_legacy_torch(data):
        return _parse_torch(data, path)
    if data.startswith(_PICKLE_STARTS):
        return _parse_caffe2(data, path)
    for start, explanation in _NOT_CHECKPOINTS.items():
        if re.match(start, data[:512], re.IGNORECASE | re.DOTALL):
            raise DamagedCheckpoint(f"{path} is not a checkpoint but {explanation}.")
    raise DamagedCheckpoint.at(path)


def _is_legacy_torch(data: bytes) -> bool:
    return torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in data[:32]


def _parse_safetensors(data: bytes, path: str) -> Any:
    try:
        import safetensors.torch
    except ImportError:
        raise needs_hub_extra(path, "safetensors") from None
    try:
        return safetensors.torch.load(data)
    except safetensors.SafetensorError:
        raise DamagedCheckpoint.at(path) from None


def _parse_caffe2(data: bytes, path: str) -> Any:
    try:
        content = load_plain_pickle(data, path)
    except UnsafePickle:
        raise
    except UserError:
        raise DamagedCheckpoint.at(path) from None
    blobs = content.get("blobs", content) if isinstance(content, dict) else content
    return {"model_state": weights_of_blobs(blobs)} if isinstance(blobs, dict) else blobs


def _parse_torch(data: bytes, path: str) -> Any:
    try:
        _verify_checksums(data)
        with torch.serialization.safe_globals(_harmless_globals()), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # They would only confuse a user.
            file = io.BytesIO(in_protocol_2(data))
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage can surface as nearly any exception.
        # A zip archive with valid checksums is not damaged, so torch has refused its content.
        is_whole = data.startswith(b"PK") or "GLOBAL" in str(error)
        is_refused = isinstance(error, pickle.UnpicklingError) and is_whole
        if is_refused or "TorchScript" in str(error):
            raise UserError(
                f"{path} holds Python objects, and reading them could run code. "
                "Save only its state dict to a new file, with torch.save's default options."
            ) from None
        raise DamagedCheckpoint.at(path) from None


def _harmless_globals() -> list[Any]:
    """Return the types that a checkpoint may hold beside tensors and Python's plain types.

    Training scripts often save their arguments and a NumPy score beside the weights.
    """
    make_scalar = np.float64().__reduce__()[0]
    # NumPy 1 and NumPy 2 pickle that function under different names.
    scalars = [(make_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    dtype_codes = "?ilqefd"  # bool, int, long, long long, half, float and double.
    dtype_classes = [type(np.dtype(code)) for code in dtype_codes]
    return [argparse.Namespace, np.dtype, *scalars, *dtype_classes]


def _verify_checksums(data: bytes) -> None:
    """torch's files are zip archives, but its reader does not check their checksums."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist():
                if member.CRC:  # 0 means that torch saved no checksum.
                    archive.read(member)
