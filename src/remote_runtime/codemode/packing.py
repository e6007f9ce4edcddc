"""A stashed value as bytes, which makes it compact and gives it an exact size.

Only what was packed here, from plain data, is ever unpacked.
"""

import io
import marshal
import pickle
from dataclasses import dataclass
from typing import Any

from remote_runtime.codemode.workload import checkpoint, is_large, leave_loop


@dataclass(frozen=True)
class Packed:
    data: bytes
    is_pickled: bool


def pack(value: Any) -> Packed:
    if not is_large(value):
        return Packed(marshal.dumps(value), is_pickled=False)
    # `marshal` is the more compact, but would hold the GIL throughout. `pickle` works in frames.
    leave_loop()
    with _Frames() as file:
        pickle.dump(value, file, protocol=5)
        return Packed(file.getvalue(), is_pickled=True)


def unpack(packed: Packed) -> object:
    if not packed.is_pickled:
        return marshal.loads(packed.data)
    leave_loop()
    with _Frames(packed.data) as file:
        return pickle.load(file)


class _Frames(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        checkpoint()
        return super().read(size)

    def write(self, data: Any, /) -> int:
        checkpoint()
        return super().write(data)
