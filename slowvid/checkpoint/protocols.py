"""Files of `torch.save(pickle_protocol=3, 4 or 5)`, respelt in protocol 2.

torch's safe reader knows no other. Nothing is unpickled here: that reader still decides alone what
a file may build.
"""

import io
import pickle
import pickletools
import zipfile
from typing import IO

# The magic number, the version, facts on the machine, the content, and the names of its storages.
_PICKLES_IN_A_LEGACY_FILE = 5
_NEWER = (b"\x80\x03", b"\x80\x04", b"\x80\x05")
# Sets come as lists and tuples, which is enough for what is saved beside weights.
_RESPELT = {
    "PROTO": pickle.PROTO + b"\x02",
    "FRAME": b"",
    "EMPTY_SET": pickle.EMPTY_LIST,
    "ADDITEMS": pickle.APPENDS,
    "FROZENSET": pickle.TUPLE,
}


def in_protocol_2(data: bytes) -> bytes:
    """Return a file of `torch.save`, zip or legacy, as it is or respelt."""
    file = io.BytesIO(data)
    if data.startswith(_NEWER):
        return b"".join(_respell(file) for _ in range(_PICKLES_IN_A_LEGACY_FILE)) + file.read()
    if not data.startswith(b"PK"):
        return data
    with zipfile.ZipFile(file) as old:
        members = old.infolist()
        for member in members:
            member.CRC = member.CRC or None  # type: ignore[assignment]  # torch may write none.
        main = next(it for it in members if it.filename.partition("/")[2] == "data.pkl")
        if not (content := old.read(main)).startswith(_NEWER):
            return data
        result, content = io.BytesIO(), _respell(io.BytesIO(content))
        with zipfile.ZipFile(result, "w") as new:
            for member in members:
                new.writestr(member.filename, content if member is main else old.read(member))
    return result.getvalue()


def _respell(file: IO[bytes]) -> bytes:
    # Texts stay texts to the end, as STACK_GLOBAL takes its names from the last two.
    steps: list[bytes | str] = []
    memo: dict[int, str | None] = {}
    for opcode, argument, start in pickletools.genops(file):
        name = opcode.name
        if name in _RESPELT:
            steps += filter(None, [_RESPELT[name]])
        elif "UNICODE" in name:
            steps.append(str(argument))
        elif isinstance(argument, bytes | bytearray):
            call = pickle.GLOBAL + b"_codecs\nencode\n"
            steps += [call, argument.decode("latin1"), "latin1", pickle.TUPLE2 + pickle.REDUCE]
        elif name == "MEMOIZE" or name.endswith("PUT"):
            place = len(memo) if argument is None else argument
            memo[place] = steps[-1] if isinstance(steps[-1], str) else None
            if memo[place] is None:
                steps.append(pickle.LONG_BINPUT + place.to_bytes(4, "little"))
        elif name.endswith("GET") and (text := memo[argument or 0]) is not None:
            steps.append(text)
        elif name == "STACK_GLOBAL":
            steps[-2:] = [pickle.GLOBAL + f"{steps[-2]!s}\n{steps[-1]!s}\n".encode()]
        else:
            length = file.tell() - file.seek(start or 0)
            steps.append(file.read(length))
    return b"".join(_text(step) if isinstance(step, str) else step for step in steps)


def _text(text: str) -> bytes:
    data = text.encode(errors="surrogatepass")
    return pickle.BINUNICODE + len(data).to_bytes(4, "little") + data
