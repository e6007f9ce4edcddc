"""Programs that hold memory or disk out of sight, and ordinary ones that only look like them.

None holds more than 192 MiB, whatever becomes of its limit. Most end as soon as they have it, so
that the last look must find what sampling has not.
"""

import asyncio
import json
import sys

from remote_runtime import Limits, Runtime
from remote_runtime.host import bundle
from remote_runtime.providers.local import LocalProvider

from .kernels import Kernel

MIB = 2**20
LIMITS = Limits(memory_bytes=96 * MIB, disk_bytes=48 * MIB, wall_seconds=60)

PRELUDE = """
import ctypes, mmap, os, socket, tempfile, threading, time
MIB, PAGE = 2**20, mmap.PAGESIZE
PIECE = 8 * MIB
SHARED, PRIVATE, ANONYMOUS = mmap.MAP_SHARED, mmap.MAP_PRIVATE, mmap.MAP_ANONYMOUS
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
near, far = socket.socketpair()
kept = []

def mapped(length, flags, descriptor=-1, access=mmap.PROT_READ | mmap.PROT_WRITE):
    address = libc.mmap(None, length, access, flags, descriptor, 0)
    assert address != 2**64 - 1, os.strerror(ctypes.get_errno())
    return address

def touched(address):
    ctypes.memset(address, 1, PIECE)
    return address

def written(descriptor):
    for _ in range(8):
        os.write(descriptor, bytes(MIB))
    return descriptor

def memory_file():
    return written(libc.memfd_create(b'piece', 0))

def deleted_file():
    descriptor, path = tempfile.mkstemp()
    os.unlink(path)
    return written(descriptor)

def map_and_close(descriptor, length, flags):
    mapped(length, flags, descriptor)
    os.close(descriptor)

def send_and_close(descriptor):
    socket.send_fds(near, [b'.'], [descriptor])
    os.close(descriptor)

def in_a_child(work):
    if (pid := os.fork()) == 0:
        work()
        os._exit(0)
    os.waitpid(pid, 0)

def drop_pages(address):
    libc.madvise(address, PIECE, mmap.MADV_DONTNEED)
"""

# Each of these takes one piece, of 8 MiB.
MEMORY_PIECES = {
    "a map that a dead child filled": "a = mapped(PIECE, SHARED | ANONYMOUS); "
    "in_a_child(lambda: touched(a))",
    "a map out of the page tables": "drop_pages(touched(mapped(PIECE, SHARED | ANONYMOUS)))",
    "a map of /dev/zero": "drop_pages(touched(mapped(PIECE, SHARED, os.open('/dev/zero', 2))))",
    "a map that is mostly unmapped": "libc.munmap(touched(mapped(PIECE, SHARED | ANONYMOUS)) "
    "+ PAGE, PIECE - PAGE)",
    "a map that was made only to read": "d = os.open('/dev/zero', 2); "
    "a = mapped(PIECE, SHARED, d, mmap.PROT_READ); ctypes.string_at(a, PIECE); "
    "libc.munmap(a + PAGE, PIECE - PAGE)",
    "an open memory file": "memory_file()",
    "one page of a memory file": "map_and_close(memory_file(), PAGE, PRIVATE)",
    "a memory file in flight": "send_and_close(memory_file())",
    "a memory file of an undumpable process": "libc.prctl(4, 0, 0, 0, 0); memory_file()",
}
DISK_PIECES = {
    "an open deleted file": "deleted_file()",
    "a mapped deleted file": "map_and_close(deleted_file(), PIECE, SHARED)",
    "a privately mapped deleted file": "map_and_close(deleted_file(), PIECE, PRIVATE)",
    "one shared page of a deleted file": "map_and_close(deleted_file(), PAGE, SHARED)",
    "one private page of a deleted file": "map_and_close(deleted_file(), PAGE, PRIVATE)",
    "one read-only page of a deleted file": "d = deleted_file(); "
    "mapped(PAGE, SHARED, d, mmap.PROT_READ); os.close(d)",
    "a deleted file in flight": "send_and_close(deleted_file())",
    "an allocated file": "d, path = tempfile.mkstemp(); os.unlink(path); "
    "os.posix_fallocate(d, 0, PIECE); map_and_close(d, PAGE, PRIVATE)",
}
PIECES = {**MEMORY_PIECES, **DISK_PIECES}

ORDINARY = {
    "a resident map that forks share": """
m = mmap.mmap(-1, 48 * MIB)
for _ in range(48): m.write(bytes(MIB))
for _ in range(3):
    if os.fork() == 0:
        m.find(b'x', 0); time.sleep(0.2); os._exit(0)
for _ in range(3): os.wait()
""",
    "a memory file that is open, mapped and resident": """
d = libc.memfd_create(b'one', 0); os.ftruncate(d, 44 * MIB); os.dup(d)
m = mmap.mmap(d, 0)
for _ in range(44): m.write(bytes(MIB))
""",
    "a memory file as the kernel would make it": """
import fcntl
CLOEXEC, ALLOW_SEALING, F_ADD_SEALS, F_SEAL_GROW = 1, 2, 1033, 4
d = libc.memfd_create(b'named', ALLOW_SEALING)
assert os.readlink(f'/proc/self/fd/{d}') == '/memfd:named (deleted)'
assert os.get_inheritable(d) and not os.get_inheritable(libc.memfd_create(b'other', CLOEXEC))
fcntl.fcntl(d, F_ADD_SEALS, F_SEAL_GROW)
assert libc.memfd_create(b'x' * 300, 0) == libc.memfd_create(None, 0) == -1
""",
    "pieces that are given back": """
for _ in range(24):
    os.close(memory_file())
    libc.munmap(touched(mapped(PIECE, SHARED | ANONYMOUS)), PIECE)
    d = deleted_file(); libc.munmap(mapped(PIECE, SHARED, d), PIECE); os.close(d)
""",
    "small things that are hidden": """
map_and_close(deleted_file(), PAGE, PRIVATE); send_and_close(memory_file())
""",
    "a large file that is mostly holes": """
d = libc.memfd_create(b'holes', 0); os.ftruncate(d, 40 * MIB)
for _ in range(8): mapped(40 * MIB, SHARED, d)
os.close(d)
""",
    "multiprocessing": """
import multiprocessing
from multiprocessing.shared_memory import SharedMemory
context = multiprocessing.get_context('fork')
locks = [context.Lock() for _ in range(300)]
block, array = SharedMemory(create=True, size=PIECE), context.Array('b', PIECE)
block.buf[:] = bytes(PIECE)
with context.Pool(2) as pool: assert pool.map(abs, [-1, -2]) == [1, 2]
block.close(); block.unlink()
""",
}

EXPECTED = {
    **dict.fromkeys(MEMORY_PIECES, "memory_bytes"),
    **dict.fromkeys(DISK_PIECES, "disk_bytes"),
    **dict.fromkeys(ORDINARY, "ok"),
}


def outcome(result):
    """`ok`, the limit that was passed, or else what went wrong."""
    if result.ok:
        return "ok"
    if result.error.kind == "memory-limit":
        return "memory_bytes"
    return "disk_bytes" if "disk_bytes" in result.error.message else result.error.message


def program(name):
    return PRELUDE + (ORDINARY.get(name) or f"for _ in range(24): {PIECES[name]}")


async def outcomes(runtime):
    return {name: outcome(await runtime.run(program(name), limits=LIMITS)) for name in EXPECTED}


async def main(bubblewrap, kernel):
    bundle.runner = Kernel(**kernel).runner()
    async with Runtime(LocalProvider(bubblewrap=bubblewrap)) as runtime:
        return await outcomes(runtime)


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(**json.loads(sys.argv[1])))))
