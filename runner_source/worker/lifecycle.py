"""A worker's life: confine itself, wait as a spare, then run a program or a session's programs."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds slow conversions to enums.
import itertools
import linecache
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from remote_runtime.protocol.messages import MessageKind, Program
from remote_runtime.protocol.pieces import Body
from remote_runtime.protocol.values import decode_value, encode_pieces
from runner_source.confinement.walls import Walls
from runner_source.fork_orders import Order
from runner_source.worker import (
    contract,
    interrupts,
    node,
    reaper,
    startup,
    streams,
    tracebacks,
    warm_up,
)
from runner_source.worker.last_message import failure
from runner_source.worker.link import Link
from runner_source.worker.packages import Packages
from runner_source.worker.python import Python
from runner_source.worker.shell import Shell
from runner_source.worker.stubs import Stubs
from runner_source.worker.zombies import Zombies


def live(walls: Walls, order: Order, descriptors: list[int]) -> None:
    kind = contract.Kind(
        order.node_heap_mib, order.has_reaper, order.has_loopback, order.has_packages
    )
    descriptors, namespaces = descriptors[:4], descriptors[4:]
    walls.adopt_orphans()
    if kind.has_reaper:
        reaper.fork_beneath(descriptors, namespaces)
    os.setsid()
    stdout, stderr, *connections = descriptors
    for source, target in ((stdout, 1), (stderr, 2)):
        os.dup2(source, target)
        os.close(source)
    data, control = (socket.socket(fileno=descriptor) for descriptor in connections)
    for connection in (data, control):
        connection.setblocking(True)  # A preloaded module may have set a default timeout.
    try:
        if cgroup := walls.cgroup_of(order.worker):
            cgroup.enter()
        run_folder = walls.policy.run_folder(order.folder_number)
        view = walls.policy.packages_view(order.folder_number) if kind.has_packages else None
        folder, handles = walls.enclose(run_folder, namespaces if kind.has_loopback else None, view)
        work = os.path.join(folder, contract.work_folder_name(order.work_number))
        packages = startup.set_up_worker(walls, kind, folder, work, view)
        command = node.prepare(folder, kind) if kind.node_heap_mib else None
    except OSError as error:
        control.send(contract.FAILED + str(error).encode())
        return
    except LookupError as error:
        control.send(contract.UNAVAILABLE + str(error).encode())
        return
    socket.send_fds(control, [contract.READY], handles)
    for handle in handles:
        os.close(handle)
    if command is not None:
        node.become(command, data.fileno(), control.fileno())
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    link = Link(data, control)
    stubs = Stubs(link)
    python = Python(link, stubs)
    if not link.has_incoming_data():
        warm_up.run(python)
    _serve(link, stubs, python, packages, folder, work)


def _serve(
    link: Link, stubs: Stubs, python: Python, packages: Packages, folder: str, work: str
) -> None:
    shell: Shell | None = None
    bodies: list[Body] = []
    zombies = Zombies()
    numbers, path, had_stdin = itertools.count(1), "", False
    while True:
        message = link.next_message(python.background_loop)
        if message.kind == MessageKind.INPUTS:
            bodies.append(message.body or b"")
        elif message.kind == MessageKind.PROGRAM:
            program = Program(**decode_value(message.body or b""))
            if program.language == "shell":
                shell = shell or Shell(link, folder, work)
            if program.chore is not None:
                inputs = _take_inputs(bodies, program.input_messages)
                _do_chore(program, inputs, shell or python, link, stubs, packages, folder)
                continue
            if path:
                # Earlier steps' files would fill the disk. Tracebacks have their lines in memory.
                with suppress(OSError):
                    os.unlink(path)
            name = _next_program_name(numbers, folder, work, "sh" if shell else "py")
            # A script lies in the working folder while it runs, so that it finds its neighbours.
            path = f"{work}/.{name}" if program.mode == "script" else f"{folder}/{name}"
            if program.in_session:
                _leave_removed_folder(work)
                interrupts.arm()
                zombies.begin_step()
            inputs = _take_inputs(bodies, program.input_messages)
            if had_stdin or program.stdin is not None:
                streams.replace_stdin(program.stdin, folder)
                had_stdin = program.stdin is not None
            stubs.prepare(program)
            link.begin(program.message_bytes)
            packages.activate(program)
            last_message = (shell or python).run(program, inputs, path)
            if program.in_session:
                zombies.end_step()
            link.finish(*last_message)
            del last_message  # or a large value would be held throughout the next step


def _next_program_name(numbers: Iterator[int], folder: str, work: str, ending: str) -> str:
    """Restored functions bring their lines with them, under names that must not be used again."""
    names = (f"program{f'-{number}' * (number > 1)}.{ending}" for number in numbers)
    taken = linecache.cache
    return next(n for n in names if f"{folder}/{n}" not in taken and f"{work}/.{n}" not in taken)


def _do_chore(
    program: Program,
    inputs: dict[str, Any],
    interpreter: Python | Shell,
    link: Link,
    stubs: Stubs,
    packages: Packages,
    folder: str,
) -> None:
    staging = f"{folder}/{contract.staging_folder_name(program.language)}"
    interrupts.arm()
    stubs.prepare(program)
    link.begin_chore(program.message_bytes, holds_threads=not program.is_background)
    value: object
    try:
        with interrupts.Allowed(True):
            packages.activate(program)
            if program.chore == "save":
                shutil.rmtree(staging, ignore_errors=True)
                os.mkdir(staging)
                value = interpreter.save(staging)
            elif program.chore == "restore":
                value = interpreter.restore(staging, program.only, inputs)
            else:
                value = interpreter.has_work_going()
        message = (MessageKind.RESULT, encode_pieces(value))
    except BaseException as error:
        message = failure(kind="exception", message=tracebacks.describe(error)[0])
    link.finish(*message)


def _leave_removed_folder(work: str) -> None:
    """Nothing can be done in a folder that a step has removed, even if it is made again."""
    try:
        os.getcwd()
    except FileNotFoundError:
        with suppress(OSError):
            os.makedirs(work, exist_ok=True)
            os.chdir(work)


def _take_inputs(bodies: list[Body], count: int) -> dict[str, Any]:
    """Decode the last `count` bodies. Any before them are from a step stopped during its upload."""
    inputs: dict[str, Any] = {}
    for body in bodies[len(bodies) - count :]:
        inputs.update(decode_value(body, envelope=1))
    bodies.clear()
    return inputs
