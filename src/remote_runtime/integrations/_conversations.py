"""Whose call this is: its conversation and its tenant, each fixed or found in its context."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar
from uuid import UUID

from remote_runtime import RunResult
from remote_runtime.integrations._threads import awaited, waited_for

_Context = TypeVar("_Context")

Id = str | int | UUID
Choice = Id | Callable[[_Context], Id | Awaitable[Id | None] | None] | None
"""An adapter's `conversation` or `tenant`. `None` from a function is an error, as nothing found."""


class ConversationResult(RunResult):
    """What `on_result` gets from an adapter that has a `conversation`."""

    conversation: str
    """The name of the conversation's session."""
    tenant: str | None = None


class ConversationError(ValueError):
    """A call cannot be given a session. It is for the developer, and never for the model."""


class Caller(NamedTuple):
    conversation: str | None
    """The name of a session, or `None` if the adapter keeps none."""
    tenant: str | None

    def label(self, result: RunResult) -> RunResult:
        if self.conversation is None:
            return result
        return ConversationResult.model_construct(
            **dict(result), conversation=self.conversation, tenant=self.tenant
        )


@dataclass(frozen=True)
class Callers:
    """An adapter's rules for telling its callers apart."""

    conversation: object
    tenant: object

    def __post_init__(self) -> None:
        for argument, choice in vars(self).items():
            if not (choice is None or callable(choice) or _is_an_id(choice)):
                raise TypeError(
                    f"{argument} must be a str, an int, a UUID or a function, "
                    f"not {type(choice).__name__}"
                )
        if self.conversation == "":
            raise ValueError("conversation must not be empty")

    @property
    def has_conversations(self) -> bool:
        return self.conversation is not None

    @property
    def needs_context(self) -> bool:
        return callable(self.conversation) or callable(self.tenant)

    def find(self, context: object) -> Caller:
        return Caller(
            _find("conversation", self.conversation, context), _find("tenant", self.tenant, context)
        )

    async def afind(self, context: object) -> Caller:
        return Caller(
            await _afind("conversation", self.conversation, context),
            await _afind("tenant", self.tenant, context),
        )

    def named(self, conversation: Id | None, tenant: Id | None) -> Caller:
        """The caller that the application names outside any call. A fixed id may be `None`."""
        if not self.has_conversations:
            raise ValueError("this adapter keeps no files between calls; give it a conversation")
        return Caller(
            _named("conversation", self.conversation, conversation),
            _named("tenant", self.tenant, tenant),
        )


def _find(argument: str, choice: object, context: object) -> str | None:
    if not callable(choice):
        return _fixed(choice)
    with _looking_for(argument):
        found = waited_for(choice(context))
    return _checked(argument, found)


async def _afind(argument: str, choice: object, context: object) -> str | None:
    if not callable(choice):
        return _fixed(choice)
    with _looking_for(argument):
        found = await awaited(choice(context))
    return _checked(argument, found)


def _named(argument: str, choice: object, given: object) -> str | None:
    if callable(choice):
        if given is None:
            raise TypeError(f"pass {argument}=, since this adapter serves more than one")
        return _checked(argument, given)
    if given is not None and _as_text(given) != _fixed(choice):
        raise ValueError(f"this adapter's {argument} is always {_fixed(choice)!r}, not {given!r}")
    return _fixed(choice)


def _fixed(choice: object) -> str | None:
    return None if choice is None else _as_text(choice)


@contextmanager
def _looking_for(argument: str) -> Iterator[None]:
    """Turn the errors that mean a context lacks something into a `ConversationError`."""
    try:
        yield
    except (LookupError, AttributeError, TypeError) as error:
        raise ConversationError(
            f"this call's {argument} was not found: the {argument} function raised {error!r}"
        ) from error


def _checked(argument: str, found: object) -> str:
    """Refuse what is not an id. As text, `None` would put unrelated callers in one session."""
    if not _is_an_id(found) or found == "":
        shown = repr(found) if found is None or isinstance(found, str) else type(found).__name__
        raise ConversationError(
            f"this call's {argument} was not found: it must be a str that is not empty, an int "
            f"or a UUID, and was {shown}"
        )
    return _as_text(found)


def _as_text(identity: object) -> str:
    """A member of an enum that is a `str` stands for its value, as it does for the runtime."""
    return str.__str__(identity) if isinstance(identity, str) else str(identity)


def _is_an_id(value: object) -> bool:
    return isinstance(value, Id) and not isinstance(value, bool)
