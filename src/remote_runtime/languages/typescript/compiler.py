"""The order of the passes. Each records edits against the source, and none moves a line."""

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.ending import is_strict, return_result, uncalled_functions
from remote_runtime.languages.typescript.erasure import Eraser
from remote_runtime.languages.typescript.imports import load_imports
from remote_runtime.languages.typescript.parsing import parse
from remote_runtime.languages.typescript.program import Options, Program
from remote_runtime.languages.typescript.scopes import Scopes
from remote_runtime.languages.typescript.sharing import share_variables
from remote_runtime.languages.typescript.syntax import Reader


def translate(source: str, options: Options, cpu_seconds: float) -> Program:
    edits = Edits(source.encode(errors="surrogatepass"))
    root = parse(Reader(cpu_seconds), edits)
    scopes = Scopes(root, edits)
    # Edits nest in the order made, and the ending wraps whatever erasing does inside it.
    called = return_result(root, edits, scopes, is_script=options.is_script)
    shared = share_variables(root, edits, scopes) if options.in_session else set()
    Eraser(edits, scopes).run(root)
    imported = load_imports(root, edits, scopes, as_globals=options.in_session)
    names = dict.fromkeys([*imported, *scopes.names_in(root)])
    return Program(
        body=edits.render(),
        declared=tuple(name for name in names if name not in shared),
        uncalled=tuple(name for name in uncalled_functions(root, edits, scopes) if name != called),
        is_sloppy=options.is_script and not is_strict(root, edits),
    )
