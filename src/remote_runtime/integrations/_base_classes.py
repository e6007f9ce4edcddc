"""The public methods that several adapters have in common: closing, and writing files."""

from typing import Self

from remote_runtime.integrations._conversations import Id
from remote_runtime.integrations._runner import FileContent, FilePath, Runner


class Closeable:
    """Makes a context manager, plain and async, of a class that has `close` and `aclose`."""

    def close(self) -> None:
        raise NotImplementedError

    async def aclose(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class WritesFiles:
    """Lets the application put a file in a conversation's folder, in any turn."""

    _runner: Runner

    def write_file(
        self,
        path: FilePath,
        data: FileContent,
        *,
        conversation: Id | None = None,
        tenant: Id | None = None,
    ) -> None:
        """As `session.files.write`. Name the conversation and the tenant, unless they are fixed."""
        self._runner.write_file(self._runner.callers.named(conversation, tenant), path, data)

    async def awrite_file(
        self,
        path: FilePath,
        data: FileContent,
        *,
        conversation: Id | None = None,
        tenant: Id | None = None,
    ) -> None:
        """As `write_file`."""
        await self._runner.awrite_file(self._runner.callers.named(conversation, tenant), path, data)


class CloseableTool(Closeable):
    """A tool that the application closes, since its framework's agents never close their tools."""

    _runner: Runner

    def close(self) -> None:
        """Close its sessions, which stay in their store, and the runtime if this tool made it."""
        self._runner.lifetime.close()

    async def aclose(self) -> None:
        await self._runner.lifetime.aclose()
