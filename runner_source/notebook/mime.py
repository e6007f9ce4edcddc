"""Finds the forms in which an object can be displayed, by the conventions that Jupyter follows."""

from __future__ import annotations

import io
import json
import sys
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from remote_runtime.protocol.messages import PLAIN_TEXT, is_binary_type, is_json_type
from remote_runtime.protocol.pieces import join
from remote_runtime.protocol.values import encode_with
from runner_source.notebook.pretty import has_pretty_form, pretty_text
from runner_source.notebook.text import table_settings
from runner_source.worker.result_encoder import ResultEncoder
from runner_source.worker.rich_forms import METHODS_BY_MIME_TYPE

Note = Callable[[str], None]

_PLOTLY = "application/vnd.plotly.v1+json"
_PLOTLY_FIGURE = ("plotly.basedatatypes", "BaseFigure")


def shows_itself(value: object, note: Note) -> bool:
    """Call its `_ipython_display_`, which takes the place of all its forms if it succeeds."""
    if not _is_instance(value, *_PLOTLY_FIGURE) and (
        show := _own_method(value, "_ipython_display_")
    ):
        with noting_failure(value, "_ipython_display_", note):
            show()
            return True
    return False


def forms_of(value: Any, note: Note) -> dict[str, Any]:
    """Its own forms, by MIME type. A method that raises costs only its own form."""
    if _is_instance(value, "matplotlib.figure", "Figure"):
        return _forms_of_figure(value)
    if _is_instance(value, *_PLOTLY_FIGURE):
        return forms_of_plot(value)
    forms: dict[str, Any] = {}
    with table_settings():
        with noting_failure(value, "_repr_mimebundle_", note):
            forms.update(
                _call_repr_method(value, "_repr_mimebundle_", include=None, exclude=None) or {}
            )
        for mime_type, method in METHODS_BY_MIME_TYPE.items():
            with noting_failure(value, method, note):
                if (
                    mime_type not in forms
                    and (content := _call_repr_method(value, method)) is not None
                ):
                    is_json_text = is_json_type(mime_type) and isinstance(content, str)
                    forms[mime_type] = json.loads(content) if is_json_text else content
    if _is_instance(value, "PIL.Image", "Image"):
        if "image/png" not in forms:
            with noting_failure(value, "convert", note):
                forms["image/png"] = _converted_for_png(value)._repr_png_()
    elif PLAIN_TEXT not in forms and has_pretty_form(value):
        with noting_failure(value, "_repr_pretty_", note):
            forms[PLAIN_TEXT] = pretty_text(value)
    return forms


def forms_of_plot(figure: Any) -> dict[str, Any]:
    """Outside IPython, plotly's own methods would give nothing, or open a browser."""
    plot = json.loads(sys.modules["plotly"].io.to_json(figure))
    traces = ", ".join(dict.fromkeys(trace.get("type", "scatter") for trace in plot["data"]))
    title = plot.get("layout", {}).get("title", {}).get("text")
    text = f"<plotly figure: {traces or 'empty'}{f', titled {title!r}' if title else ''}>"
    return {PLAIN_TEXT: text, _PLOTLY: plot}


def as_parts(forms: Mapping[str, Any], note: Note) -> dict[str, str | bytes]:
    """Give each form the type in which it travels."""
    parts = {}
    for mime_type, content in forms.items():
        try:
            parts[mime_type] = _as_part(mime_type, content)
        except Exception as error:
            note(f"A displayed {mime_type} was left out: {error}.")
    return parts


@contextmanager
def noting_failure(value: object, method: str, note: Note) -> Iterator[None]:
    try:
        yield
    except NotImplementedError:  # This is how a method declines.
        pass
    except Exception as error:
        note(f"{type(value).__name__}.{method} raised {error!r:.200}, so that form was not shown.")


def _forms_of_figure(figure: Any) -> dict[str, Any]:
    if not figure.axes and len(figure.get_children()) <= 1:  # It has only its background.
        return {}
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight")
    return {"image/png": png.getvalue()}


def _converted_for_png(picture: Any) -> Any:
    if picture.mode[0] not in "FI":
        return picture.convert("LA" if picture.mode == "La" else "RGBA")
    # These hold numbers of any size. Merely clipped to a byte, most would be all black or white.
    picture = picture.convert("F")
    low, high = picture.getextrema()
    scale = 255 / (high - low or 1)
    return picture.point(lambda number: number * scale + -low * scale).convert("L")


def _as_part(mime_type: str, content: object) -> str | bytes:
    if not isinstance(mime_type, str) or "/" not in mime_type:
        raise ValueError("that is not a MIME type")
    if is_json_type(mime_type):
        encoder = ResultEncoder(strict=False, max_bytes=float("inf"), allows_non_finite=True)
        return join(encode_with(encoder, content, name="content"))
    if not isinstance(content, (str, bytes, bytearray, memoryview)):
        raise TypeError(f"it must be text or bytes, not {type(content).__name__}")
    if is_binary_type(mime_type):
        return b64decode(content) if isinstance(content, str) else bytes(content)
    return content if isinstance(content, str) else str(content, "utf-8")


def _call_repr_method(value: object, name: str, **arguments: object) -> Any:
    answer = method(**arguments) if (method := _own_method(value, name)) else None
    has_metadata = isinstance(answer, tuple) and len(answer) == 2
    return answer[0] if has_metadata else answer  # type: ignore[index]


def _own_method(value: object, name: str) -> Callable[..., Any] | None:
    """A class has only its instances' methods, and a mock or a proxy claims to have any."""
    try:
        if isinstance(value, type) or hasattr(value, "_no_object_has_this_attribute_"):
            return None
        method = getattr(value, name, None)
    except Exception:
        return None
    return method if callable(method) else None


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    """`isinstance` would believe a mock."""
    return issubclass(type(value), getattr(sys.modules.get(module_name), class_name, ()))
