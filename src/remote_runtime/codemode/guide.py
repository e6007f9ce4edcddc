"""What a model is told, which does not grow with the number of tools."""

from collections.abc import Collection

from remote_runtime import Runtime

_MOST_NAMED = 50
_ACTIONS = """\
await actions.find("words", limit)  the best matches, with signatures
await actions.describe("server.tool")  its description and parameters
await actions.list(server, offset, limit); await actions.servers()
await actions.check("server.tool", arguments)  validates without calling"""
_PROGRAMS = (
    "Top-level await works, and the last expression is the result. Printed text comes back too."
)


def for_search(servers: Collection[str]) -> str:
    return (
        "Find tools, by running a short Python or TypeScript program against their catalogue. "
        f"{_PROGRAMS} No tool can be called from here.\n{_ACTIONS}\n{_servers_line(servers)}"
    )


def for_execute(servers: Collection[str], runtime: Runtime) -> str:
    lines = [
        f"Run a Python or TypeScript program in a sandbox. {_PROGRAMS} Each run starts afresh."
    ]
    if servers:
        lines += [
            "Call a tool as `await server.tool(name=value)` in Python, or "
            "`await server.tool({name: value})` in TypeScript. Find tools with `search`, or "
            "`actions` here. Chain calls in one program, and return only what you need.",
            'A tool may give JSON as a string. `await actions.call("server.tool", arguments)` '
            "gives {data, rows, text, attachments}: JSON is parsed, and rows is always a list.",
            "To see an image that a tool gave, return it or `display` it.",
            "A failed call raises ToolError, with code, retryable, nearest and signature.",
            "await parallel(functions, concurrency=n, fail_fast=False), or in TypeScript "
            "parallel(functions, {concurrency, failFast}), gives {results, errors}.",
            "await resources.list(server); await resources.read(server, uri) gives "
            "{content, fragment}.",
            _servers_line(servers),
        ]
    lines.append("await stash.put(key, value), .get(key), .delete(key), .keys() last between runs.")
    return "\n".join(lines + _packages_and_hosts(runtime))


def _packages_and_hosts(runtime: Runtime) -> list[str]:
    lines = []
    if runtime.packages:
        lines.append(f"Installed packages: {_listed(runtime.packages)}.")
    if (patterns := runtime.installable) is not False:
        names = "" if patterns is True else f" Names must match: {_listed(patterns)}."
        lines.append(f"In Python, a line `%pip install NAME` installs a package.{names}")
    if runtime.allowed_hosts:
        lines.append(f"Programs can connect only to: {_listed(runtime.allowed_hosts)}.")
    return lines


def _servers_line(servers: Collection[str]) -> str:
    return f"Servers: {_listed(servers) or 'none'}."


def _listed(names: Collection[str]) -> str:
    return ", ".join(list(names)[:_MOST_NAMED]) + ", and more" * (len(names) > _MOST_NAMED)
