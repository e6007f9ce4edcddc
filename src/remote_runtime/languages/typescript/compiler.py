"""The order of the passes. Each records edits against the source, and none moves a line."""

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.ending import return_result
from remote_runtime.languages.typescript.erasure import Eraser
from remote_runtime.languages.typescript.imports import load_imports
from remote_runtime.languages.typescript.parsing import parse
from remote_runtime.languages.typescript.program import Program
from remote_runtime.languages.typescript.scopes import Scopes
from remote_runtime.languages.typescript.syntax import Reader


def translate(source: str, cpu_seconds: float) -> Program:
    edits = Edits(source.encode(errors="surrogatepass"))
    root = parse(Reader(cpu_seconds), edits)
    scopes = Scopes(root, edits)
    # Edits nest in the order made, and the ending wraps whatever erasing does inside it.
    return_result(root, edits, scopes)
    Eraser(edits, scopes).run(root)
    imported = load_imports(root, edits, scopes)
    return Program(edits.render(), tuple(dict.fromkeys([*imported, *scopes.names_in(root)])))
