"""The objects through which a program calls the host's functions."""

from __future__ import annotations

import builtins
from asyncio import Future, get_running_loop
from collections.abc import Callable
from contextlib import suppress
from difflib import get_close_matches
from queue import SimpleQueue
from typing import Any

from remote_runtime.protocol.messages import Message, MessageKind
from remote_runtime.protocol.values import (
    TooLargeError,
    UncarryableError,
    decode_value,
    encode_value,
)
from runner_source.worker.link import Link


class HostError(Exception):
    """A call to the host failed."""

    __module__ = "builtins"


def build(request: dict[str, Any], link: Link) -> dict[str, object]:
    """Return the globals for the request's bindings and their error classes."""
    vars(builtins)["HostError"] = HostError
    names: dict[str, object] = {}
    for binding in request["bindings"]:
        caller = _Caller(binding, request, link)
        if binding["members"] is None:
            names[binding["name"]] = caller.stub(None, is_async=binding["async"])
        else:
            names[binding["name"]] = _namespace(caller, binding["members"])
        if binding["error_class"]:
            names[binding["error_class"]] = caller.error_class
    return names


class _Caller:
    def __init__(self, binding: dict[str, Any], request: dict[str, Any], link: Link) -> None:
        self.name: str = binding["name"]
        self.error_class: type[Exception] = HostError
        if binding["error_class"]:
            self.error_class = type(
                binding["error_class"], (HostError,), {"__module__": "__main__"}
            )
        self._error_attribute = binding["error_attribute"]
        self._strict = request["strict"]
        self._max_bytes = request["limits"]["message_bytes"]
        self._link = link

    def stub(self, member: str | None, *, is_async: bool) -> Callable[..., object]:
        def call(*args: object, **kwargs: object) -> object:
            replies: SimpleQueue[Message] = SimpleQueue()
            self._send(member, args, kwargs, replies.put)
            return self._open(member, replies.get())

        async def call_async(*args: object, **kwargs: object) -> object:
            reply: Future[Message] = get_running_loop().create_future()
            self._send(member, args, kwargs, lambda message: _settle(reply, message))
            return self._open(member, await reply)

        stub = call_async if is_async else call
        stub.__name__ = member or self.name
        stub.__qualname__ = f"{self.name}.{member}" if member else self.name
        stub.__module__ = "__main__"
        return stub

    def error(self, member: str | None, message: str, *also: type[Exception]) -> Exception:
        kind = self.error_class
        if also:
            kind = type(kind.__name__, (kind, *also), {"__module__": kind.__module__})
        error = kind(message)
        setattr(error, self._error_attribute, member or self.name)
        return error

    def _send(
        self,
        member: str | None,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        on_reply: Callable[[Message], object],
    ) -> None:
        if self._link.is_inherited:
            problem = "host functions can be called only from the program's first process"
            raise self.error(member, problem)
        call = {"name": self.name, "member": member, "args": list(args), "kwargs": kwargs}
        try:
            body = encode_value(
                call, name=None, strict=self._strict, max_bytes=self._max_bytes, envelope=2
            )
        except UncarryableError as error:
            raise self.error(member, str(error)) from None
        except TooLargeError:
            problem = f"the arguments are over the limit of {self._max_bytes} bytes (message_bytes)"
            raise self.error(member, problem) from None
        self._link.call(body, on_reply)

    def _open(self, member: str | None, reply: Message) -> object:
        content = decode_value(reply.body or b"")
        if reply.kind == MessageKind.REPLY_ERROR:
            raise self.error(member, content)
        return content


def _namespace(caller: _Caller, members: dict[str, bool]) -> object:
    """All state is in this closure, so no member's name can collide with it."""
    stubs = {name: caller.stub(name, is_async=is_async) for name, is_async in members.items()}

    def find(name: str, lookup_error: type[Exception]) -> object:
        if name in stubs:
            return stubs[name]
        nearest = get_close_matches(str(name), stubs)
        hint = f"did you mean {' or '.join(nearest)}?"
        if not nearest:
            hint = f"it has {', '.join(list(stubs)[:20]) or 'none'}{', ...' * (len(stubs) > 20)}"
        raise caller.error(name, f"{caller.name} has no function {name!r}; {hint}", lookup_error)

    methods = {
        "__slots__": (),
        "__getattr__": lambda _, name: find(name, AttributeError),
        "__getitem__": lambda _, name: find(name, LookupError),
        "__iter__": lambda _: iter(stubs),
        "__dir__": lambda _: list(stubs),
        "__repr__": lambda _: f"<host functions {caller.name}: {', '.join(stubs)}>",
    }
    return type("HostNamespace", (), methods)()


def _settle(future: Future[Message], message: Message) -> None:
    def settle() -> None:
        if not future.cancelled():
            future.set_result(message)

    with suppress(RuntimeError):  # the program has closed that event loop
        future.get_loop().call_soon_threadsafe(settle)
