"""Converting files of `torch.save(pickle_protocol=3, 4 or 5)` to pickle protocol 2.

`torch.load(weights_only=True)` reads only protocol 2. This module rewrites opcodes and unpickles
nothing, so torch's safe loader alone still decides what a file may build.
"""

import io
import pickle
import pickletools
import zipfile
from typing import IO

# The magic number, the version, system information, the content, and the names of its storages.
_PICKLES_IN_A_LEGACY_FILE = 5
_NEWER = (b"\x80\x03", b"\x80\x04", b"\x80\x05")
# Opcodes that have a direct replacement. Sets become lists and tuples, which is enough for the
# metadata that is saved beside weights.
_REPLACEMENTS = {
    "PROTO": pickle.PROTO + b"\x02",
    "FRAME": b"",
    "EMPTY_SET": pickle.EMPTY_LIST,
    "ADDITEMS": pickle.APPENDS,
    "FROZENSET": pickle.TUPLE,
}


def in_protocol_2(data: bytes) -> bytes:
    """Return a file of `torch.save`, zip or legacy, in pickle protocol 2."""
    file = io.BytesIO(data)
    if data.startswith(_NEWER):
        pickles = [_convert_pickle(file) for _ in range(_PICKLES_IN_A_LEGACY_FILE)]
        return b"".join(pickles) + file.read()  # The tensors' bytes follow the pickles.
    if not data.startswith(b"PK"):
        return data
    with zipfile.ZipFile(file) as old:
        members = old.infolist()
        for member in members:
            # torch can save without checksums, storing 0. None makes zipfile skip the check.
            member.CRC = member.CRC or None  # type: ignore[assignment]
        main = next(member for member in members if member.filename.partition("/")[2] == "data.pkl")
        content = old.read(main)
        if not content.startswith(_NEWER):
            return data
        content = _convert_pickle(io.BytesIO(content))
        result = io.BytesIO()
        with zipfile.ZipFile(result, "w") as new:
            for member in members:
                new.writestr(member.filename, content if member is main else old.read(member))
    return result.getvalue()


def _convert_pickle(file: IO[bytes]) -> bytes:
    """Read one pickle from the file, and return it in protocol 2."""
    # Each entry is a finished opcode or a string. Strings are encoded only at the end, because
    # STACK_GLOBAL takes its module and name from the last two strings.
    output: list[bytes | str] = []
    # The pickle's memo. A string is repeated wherever it is used; None stands for any other object.
    memo: dict[int, str | None] = {}
    for opcode, argument, start in pickletools.genops(file):
        name = opcode.name
        if name in _REPLACEMENTS:
            if _REPLACEMENTS[name]:
                output.append(_REPLACEMENTS[name])
        elif "UNICODE" in name:
            output.append(str(argument))
        elif isinstance(argument, bytes | bytearray):
            # Protocol 2 writes bytes as a call of `_codecs.encode(text, "latin1")`.
            function = pickle.GLOBAL + b"_codecs\nencode\n"
            output += [function, argument.decode("latin1"), "latin1", pickle.TUPLE2 + pickle.REDUCE]
        elif name == "MEMOIZE" or name.endswith("PUT"):
            index = len(memo) if argument is None else argument
            memo[index] = output[-1] if isinstance(output[-1], str) else None
            if memo[index] is None:
                output.append(pickle.LONG_BINPUT + index.to_bytes(4, "little"))
        elif name.endswith("GET") and memo[argument or 0] is not None:
            output.append(str(memo[argument or 0]))
        elif name == "STACK_GLOBAL":
            module, attribute = output[-2], output[-1]
            output[-2:] = [pickle.GLOBAL + f"{module!s}\n{attribute!s}\n".encode()]
        else:  # Protocol 2 has this opcode too, so copy its bytes.
            end = file.tell()
            begin = file.seek(start or 0)
            output.append(file.read(end - begin))
    return b"".join(_string_opcode(item) if isinstance(item, str) else item for item in output)


def _string_opcode(text: str) -> bytes:
    data = text.encode(errors="surrogatepass")
    return pickle.BINUNICODE + len(data).to_bytes(4, "little") + data
