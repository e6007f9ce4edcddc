"""The client that the gateway serves, and putting questions to it in the middle of its call.

A client of the older protocol is simply sent a request. The newer protocol has none from a server:
the call is answered with the questions, and the client makes it again with the answers. The program
goes on meanwhile, and is never started a second time.
"""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

from mcp import MCPError, types
from mcp.server.session import ServerSession
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

_Answer = TypeVar("_Answer", types.ElicitResult, types.ListRootsResult)
_Question = types.ElicitRequest | types.ListRootsRequest
_logger = logging.getLogger("remote_runtime")
_ROOTS_SECONDS = 10


class Roots:
    """What the gateway knows of its client's roots. It lasts as long as the gateway."""

    def __init__(self) -> None:
        self.latest: types.ListRootsResult | None = None
        self._next_change = asyncio.Event()

    async def on_change(self, *_: object) -> None:
        self._next_change.set()
        self._next_change = asyncio.Event()

    async def changes(self) -> AsyncIterator[None]:
        change = self._next_change
        while await change.wait():
            change = self._next_change
            yield


class Caller:
    """The client during one of its calls. `session` comes from that call's latest request."""

    def __init__(self, session: ServerSession, roots: Roots) -> None:
        self.session, self.roots = session, roots
        self.notes: list[str] = []
        """For the reply, and not for the program."""
        self.has_questions = asyncio.Event()
        self._has_ended = False
        self._numbers = itertools.count(1)
        self._unanswered: dict[str, tuple[_Question, asyncio.Future[object]]] = {}
        self._sent: set[str] = set()

    @property
    def is_of_newer_protocol(self) -> bool:
        return self.session.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def capabilities(self) -> types.ClientCapabilities:
        return self.session.client_capabilities or types.ClientCapabilities()

    def can_elicit(self, mode: Literal["form", "url"]) -> bool:
        wanted = types.ClientCapabilities.model_validate({"elicitation": {mode: {}}})
        return self.session.check_client_capability(wanted)

    async def elicit(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        """Raises `MCPError` if the client cannot, or does not, answer."""
        if not self.can_elicit(params.mode):
            raise MCPError(types.INVALID_REQUEST, "the client cannot ask its user")
        return await self._ask(types.ElicitRequest(params=params), types.ElicitResult)

    async def list_roots(self) -> types.ListRootsResult:
        """A server may ask between calls, when a client of the newer protocol cannot be asked."""
        try:
            async with asyncio.timeout(_ROOTS_SECONDS):
                self.roots.latest = await self._ask(types.ListRootsRequest(), types.ListRootsResult)
        except (MCPError, TimeoutError):
            _logger.debug("The client did not list its roots", exc_info=True)
        if self.roots.latest is None:
            raise MCPError(types.INTERNAL_ERROR, "the client did not list its roots")
        return self.roots.latest

    def take_questions(self) -> dict[str, Any]:
        self.has_questions.clear()
        self._sent = set(self._unanswered)
        return {key: question for key, (question, _) in self._unanswered.items()}

    def give_answers(self, answers: Mapping[str, object]) -> None:
        for key in self._sent:
            self._set_answer(key, answers.get(key))

    def end(self) -> None:
        self._has_ended = True
        for key in list(self._unanswered):
            self._set_answer(key, None)

    async def _ask(self, question: _Question, kind: type[_Answer]) -> _Answer:
        if not self.is_of_newer_protocol:
            return await self.session.send_request(question, kind)
        answer = None if self._has_ended else await self._ask_in_reply(question)
        if not isinstance(answer, kind):
            raise MCPError(types.INTERNAL_ERROR, "the client did not answer")
        return answer

    async def _ask_in_reply(self, question: _Question) -> object:
        key, answer = str(next(self._numbers)), asyncio.get_running_loop().create_future()
        self._unanswered[key] = (question, answer)
        self.has_questions.set()
        try:
            return await answer
        finally:
            self._unanswered.pop(key, None)

    def _set_answer(self, key: str, answer: object) -> None:
        _, waiting = self._unanswered.pop(key, (None, None))
        if waiting is not None and not waiting.done():
            waiting.set_result(answer)


current_caller: ContextVar[Caller | None] = ContextVar("caller", default=None)
"""A run's host functions inherit it. Outside the gateway there is none."""
