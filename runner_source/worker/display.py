"""The built-in `display`, and the libraries' own ways of showing things, which lead to it."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Collection, Mapping
from typing import Any

from remote_runtime.protocol.messages import PLAIN_TEXT, MessageKind
from remote_runtime.protocol.values import encode_pieces
from runner_source.worker.charts import Charts
from runner_source.worker.import_hooks import ImportHooks
from runner_source.worker.link import Link

_RICH_METHODS = (
    *("_repr_mimebundle_", "_repr_html_", "_repr_markdown_", "_repr_svg_", "_repr_png_"),
    *("_repr_jpeg_", "_repr_pdf_", "_repr_latex_", "_repr_json_", "_repr_javascript_"),
)


def has_rich_form(value: object) -> bool:
    kind = type(value)
    return kind.__module__ != "builtins" and any(hasattr(kind, name) for name in _RICH_METHODS)


class Display:
    def __init__(self, link: Link, hooks: ImportHooks) -> None:
        self.max_chars = 0
        """Text past this would pass the step's output limit, so it is not worked out."""
        self.charts = Charts(hooks, self.publish, link.note)
        self._link = link
        vars(builtins).setdefault("display", self.display)
        hooks.add("IPython.core.display_functions", self._adapt_ipython)
        hooks.add("PIL.Image", self._adapt_pillow)
        hooks.add("plotly.io._renderers", self._adapt_plotly)

    def display(
        self,
        *values: Any,
        raw: bool = False,
        include: Collection[str] | None = None,
        exclude: Collection[str] | None = None,
        display_id: object = None,
        **_: object,
    ) -> _Handle | None:
        """Show each value in the richest forms that it has. With `raw`, each is a map of them."""
        for value in values:
            if forms := dict(value) if raw else self._forms_of(value, self.max_chars):
                unwanted = {name for name in forms if include and name not in include}
                unwanted.update(exclude or ())
                self.publish({name: forms[name] for name in forms if name not in unwanted})
        return _Handle(self) if display_id else None

    def show_result(self, value: object, text: str) -> None:
        """Show a program's result. Nothing that goes wrong with that can fail the program."""
        try:
            if forms := self._forms_of(value, text):
                self.publish(forms, MessageKind.RESULT_DISPLAY)
        except Exception as error:
            self._link.note(f"The {type(value).__name__} could not be displayed: {error!r:.200}.")

    def publish(self, forms: Mapping[str, Any], kind: MessageKind = MessageKind.DISPLAY) -> None:
        from runner_source.notebook import mime

        parts = mime.as_parts(forms, self._link.note)
        text = parts.pop(PLAIN_TEXT, f"<{', '.join(parts)}>")
        if self._link.is_inherited:  # A forked child has only its streams.
            print(text)
        else:
            self._link.send_in_order(kind, encode_pieces({PLAIN_TEXT: text, **parts}))

    def _forms_of(self, value: Any, text: str | int) -> dict[str, Any]:
        """`text` is its plain text, or else the most characters that that may have."""
        from runner_source.notebook import mime
        from runner_source.notebook.text import text_of

        forms = mime.forms_of(value, self._link.note)
        self.charts.remember(value, forms.get("image/png"))
        if not forms and (show_itself := mime.own_method(value, "_ipython_display_")):
            show_itself()
        elif PLAIN_TEXT not in forms:
            forms[PLAIN_TEXT] = text if isinstance(text, str) else text_of(value, text)[0]
        return forms

    def _adapt_ipython(self, functions: Any) -> None:
        """Without a shell of its own, IPython would print `repr`s and terminal codes."""
        replacements = {
            "display": self.display,
            "publish_display_data": lambda data, *args, **kwargs: self.publish(data),
            "clear_output": lambda wait=False: None,
        }
        # If IPython was preloaded, these others have taken their own references already.
        for module in (functions, sys.modules.get("IPython.display")):
            if module is not None:
                vars(module).update(replacements)

    def _adapt_pillow(self, image: Any) -> None:
        image.Image.show = lambda picture, *args, **kwargs: self.display(picture)

    def _adapt_plotly(self, renderers: Any) -> None:
        def show(figure: object, *args: object, **kwargs: object) -> None:
            from runner_source.notebook import mime

            self.publish(mime.forms_of_plot(figure))

        renderers.show = show


class _Handle:
    """Nothing that was shown can be changed, so each update is shown after it."""

    def __init__(self, display: Display) -> None:
        self.display = self.update = display.display
