"""Let old libraries load on glibc 2.41 and later, which refuses one that asks for an executable call stack.

onnxruntime 1.16 and torch 1.12 ask only because their assembly files lack the note that says otherwise.
"""

import os
import shutil
import struct
from pathlib import Path

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
# Where the program headers start, how long each is, and how many there are.
_FILE_HEADER = struct.Struct("<32xQ14xHH")
_TYPE_AND_FLAGS = struct.Struct("<II")
_PT_GNU_STACK, _PF_X = 0x6474E551, 1


def clear_executable_stack(folder: Path) -> None:
    """Take that request out of every shared library under a folder."""
    for parent, _, names in os.walk(folder):
        for library in (Path(parent, name) for name in names if name.endswith(".so") or ".so." in name):
            if not library.is_symlink() and (request := _request_in(library)):
                _clear(library, *request)


def _request_in(library: Path) -> tuple[int, int] | None:
    """The offset and the flags of the program header that asks, if one does."""
    with library.open("rb") as file:
        header = file.read(_FILE_HEADER.size)
        if len(header) < _FILE_HEADER.size or not header.startswith(_ELF_64_LITTLE_ENDIAN):
            return None
        start, size, count = _FILE_HEADER.unpack(header)
        for offset in (start + size * index for index in range(count)):
            file.seek(offset)
            kind, flags = _TYPE_AND_FLAGS.unpack(file.read(_TYPE_AND_FLAGS.size).ljust(_TYPE_AND_FLAGS.size))
            if kind == _PT_GNU_STACK and flags & _PF_X:
                return offset, flags
    return None


def _clear(library: Path, offset: int, flags: int) -> None:
    # A copy is changed: the file may be a hard link into a cache, or loaded by another run.
    draft = library.with_name(".everyshape-draft")
    try:
        shutil.copyfile(library, draft)
        with draft.open("r+b") as file:
            file.seek(offset)
            file.write(_TYPE_AND_FLAGS.pack(_PT_GNU_STACK, flags & ~_PF_X))
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(library, draft)
        draft.replace(library)
    finally:
        draft.unlink(missing_ok=True)
