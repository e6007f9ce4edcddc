"""Finds the forms in which an object can be displayed, by the conventions that Jupyter follows."""

from __future__ import annotations

import io
import json
import sys
from base64 import b64decode
from collections.abc import Callable, Mapping
from typing import Any

from remote_runtime.protocol.messages import PLAIN_TEXT, is_binary_type, is_json_type
from remote_runtime.protocol.pieces import join
from remote_runtime.protocol.values import encode_with
from runner_source.worker.result_encoder import ResultEncoder

Note = Callable[[str], None]

_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
_PLOTLY = "application/vnd.plotly.v1+json"


def forms_of(value: Any, note: Note) -> dict[str, Any]:
    """Its rich forms, by MIME type. A method that raises costs only its own form."""
    if _is(value, "matplotlib.figure", "Figure"):
        png = io.BytesIO()
        value.savefig(png, format="png", bbox_inches="tight")
        return {"image/png": png.getvalue()}
    if _is(value, "plotly.basedatatypes", "BaseFigure"):
        return forms_of_plot(value)
    bundle = _ask(value, "_repr_mimebundle_", note, include=None, exclude=None)
    forms = dict(bundle) if isinstance(bundle, Mapping) else {}
    for mime_type, method in _METHODS.items():
        if mime_type not in forms and (content := _ask(value, method, note)) is not None:
            forms[mime_type] = content
    return forms


def forms_of_plot(figure: Any) -> dict[str, Any]:
    """Outside IPython, plotly's own methods would give nothing, or open a browser."""
    plot = json.loads(sys.modules["plotly"].io.to_json(figure))
    traces = ", ".join(dict.fromkeys(trace.get("type", "scatter") for trace in plot["data"]))
    title = plot.get("layout", {}).get("title", {}).get("text")
    text = f"<plotly figure: {traces or 'empty'}{f', titled {title!r}' if title else ''}>"
    return {PLAIN_TEXT: text, _PLOTLY: plot}


def own_method(value: object, name: str) -> Callable[..., Any] | None:
    """A class has only its instances' methods, and a mock or a proxy claims to have any."""
    try:
        if isinstance(value, type) or hasattr(value, "_no_object_has_this_attribute_"):
            return None
        method = getattr(value, name, None)
    except Exception:
        return None
    return method if callable(method) else None


def as_parts(forms: Mapping[str, Any], note: Note) -> dict[str, str | bytes]:
    """Give each form the type in which it travels."""
    parts = {}
    for mime_type, content in forms.items():
        try:
            parts[mime_type] = _as_part(mime_type, content)
        except Exception as error:
            note(f"A displayed {mime_type} was left out: {error}.")
    return parts


def _as_part(mime_type: str, content: object) -> str | bytes:
    if is_json_type(mime_type):
        encoder = ResultEncoder(strict=False, max_bytes=float("inf"), allows_non_finite=True)
        return join(encode_with(encoder, content, name="content"))
    if not isinstance(content, (str, bytes, bytearray, memoryview)):
        raise TypeError(f"it must be text or bytes, not {type(content).__name__}")
    if is_binary_type(mime_type):
        return b64decode(content) if isinstance(content, str) else bytes(content)
    return content if isinstance(content, str) else str(content, "utf-8")


def _ask(value: object, name: str, note: Note, **arguments: object) -> Any:
    if (method := own_method(value, name)) is None:
        return None
    try:
        answer = method(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        note(f"{type(value).__name__}.{name} raised {error!r:.200}, so that form was not shown.")
        return None
    has_metadata = isinstance(answer, tuple) and len(answer) == 2
    return answer[0] if has_metadata else answer


def _is(value: object, module_name: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))
