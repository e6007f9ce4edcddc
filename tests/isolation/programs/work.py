"""Ordinary work, which no wall may break. Reports the traceback of each job that failed."""

import asyncio
import multiprocessing
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import traceback
from multiprocessing import shared_memory
from pathlib import Path

JOBS = {}


def job(function):
    JOBS[function.__name__] = function
    return function


@job
def temporary_files():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile(dir=folder) as file:
        file.write(b"abc")
        file.truncate(2)
        file.seek(0)
        assert file.read() == b"ab"


@job
def copies():
    os.makedirs("tree/inner")
    source = Path("tree/inner/file")
    source.write_text("text")
    source.chmod(0o640)
    os.utime(source, (5, 7))
    os.symlink("file", "tree/inner/link")
    shutil.copytree("tree", "grove", symlinks=True)
    assert os.stat(shutil.copy(source, "plain")).st_mode & 0o777 == 0o640
    assert os.stat(shutil.copy2(source, tempfile.mkdtemp())).st_mtime == 7
    assert os.stat("grove/inner/link").st_mtime == 7
    assert Path(shutil.move("plain", "grove")).read_text() == "text"
    shutil.rmtree("tree")


@job
def modes_and_times():
    file = Path("file").absolute()
    file.touch()
    os.symlink(file, "absolute-link")
    os.chmod("absolute-link", 0o604)
    assert file.stat().st_mode & 0o777 == 0o604
    os.utime("absolute-link", (1, 2), follow_symlinks=False)
    assert os.lstat("absolute-link").st_mtime == 2 != file.stat().st_mtime
    os.chmod("file", 0o640, dir_fd=os.open(".", os.O_RDONLY))
    os.utime(os.open(file, os.O_RDONLY), (3, 4))
    os.chown(file, os.getuid(), os.getgid())
    assert (file.stat().st_mode & 0o777, file.stat().st_mtime) == (0o640, 4)


@job
def script():
    Path("script").write_text("#!/bin/sh\necho hello\n")
    assert subprocess.check_output("chmod +x script && ./script", shell=True) == b"hello\n"


@job
def database():
    connection = sqlite3.connect("data.db")
    connection.executescript("pragma journal_mode=wal; create table t(n); insert into t values (4)")
    assert sqlite3.connect("data.db").execute("select n from t").fetchall() == [(4,)]


@job
def terminate():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        child.terminate()
        assert child.wait() == -signal.SIGTERM


def pool(method):
    with multiprocessing.get_context(method).Pool(1) as workers:
        assert workers.map(abs, [-1, -2]) == [1, 2]


JOBS["pool_by_fork"] = lambda: pool("fork")
JOBS["pool_by_spawn"] = lambda: pool("spawn")


def run_in_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()


@job
def shared_value():
    number = multiprocessing.get_context("fork").Value("i", 1)
    run_in_fork(lambda: setattr(number, "value", 2))
    assert number.value == 2


@job
def shared_block():
    block = shared_memory.SharedMemory(create=True, size=1)
    other = shared_memory.SharedMemory(block.name)
    other.buf[0] = 9
    block.unlink()
    assert block.buf[0] == 9


@job
def event_loop():
    async def echo():
        child = await asyncio.create_subprocess_exec("echo", "hi", stdout=subprocess.PIPE)
        return await asyncio.gather(child.communicate(), asyncio.to_thread(abs, -1))

    assert asyncio.run(echo()) == [(b"hi\n", None), 1]


@job
def own_unix_socket():
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("own")
        server.listen()
        client.connect("own")


@job
def arrays():
    import numpy

    assert numpy.linalg.solve(2 * numpy.eye(2), [2, 4]).tolist() == [1, 2]


@job
def nice():
    before = os.nice(0)
    assert os.nice(1) == min(before + 1, 19)


def main():
    failures = {}
    for name, function in JOBS.items():
        try:
            function()
        except Exception:
            failures[name] = traceback.format_exc()
    return failures
