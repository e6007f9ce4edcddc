"""The built-in `display`, and the libraries' own ways of showing things, which lead to it."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Collection, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from remote_runtime.protocol.messages import PLAIN_TEXT, MessageKind
from remote_runtime.protocol.values import encode_pieces
from runner_source.worker.charts import Charts
from runner_source.worker.import_hooks import ImportHooks
from runner_source.worker.link import Link

# Versions differ in which defines `display`, and a preloaded one has taken its own reference.
_IPYTHON_MODULES = ("IPython.core.display_functions", "IPython.core.display", "IPython.display")


class Display:
    def __init__(self, link: Link, hooks: ImportHooks) -> None:
        self.max_chars = 0
        """Text past this would pass the step's output limit, so it is not worked out."""
        self.charts = Charts(hooks, self.publish, link.note)
        self._link = link
        self._hooks = hooks
        self._has_notebook_tables = False
        vars(builtins).setdefault("display", self.display)
        for name in _IPYTHON_MODULES:
            hooks.add(name, self._adapt_ipython)
        hooks.add("PIL.Image", self._adapt_pillow)
        hooks.add("plotly.io", self._adapt_plotly)
        hooks.add("plotly.io._html", self._adapt_plotly_pages)
        hooks.add("plotly.offline", self._adapt_plotly_offline)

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
            if raw and not isinstance(value, Mapping):
                raise TypeError("with raw=True, display takes a dict from MIME type to content")
            for forms in [value] if raw else self._displays_of(value):
                wanted = [name for name in forms if name in (include or forms)]
                self.publish({name: forms[name] for name in wanted if name not in (exclude or ())})
        if not display_id:
            return None
        return _Handle(self, os.urandom(16).hex() if display_id is True else display_id)

    def use_notebook_tables(self) -> None:
        """Have `print` too keep the columns of a frame that do not fit in 80 characters."""

        def widen(pandas: Any) -> None:
            if hasattr(pandas, "get_option") and pandas.get_option("display.max_columns") == 0:
                pandas.set_option("display.max_columns", 20)

        if not self._has_notebook_tables:
            self._has_notebook_tables = True
            self._hooks.add("pandas", widen)

    def show_result(self, value: object, text: str) -> None:
        """Show a program's result. Nothing that goes wrong with that can fail the program."""
        try:
            self.charts.show_those_before(value)
            self.publish(self._forms_of(value, text), MessageKind.RESULT_DISPLAY)
        except Exception as error:
            self._link.note(f"The {type(value).__name__} could not be displayed: {error!r:.200}.")

    def publish(self, forms: Mapping[str, Any], kind: MessageKind = MessageKind.DISPLAY) -> None:
        from runner_source.notebook import mime

        if not (parts := mime.as_parts(forms, self._link.note)):
            return
        text = parts.pop(PLAIN_TEXT, f"<{', '.join(parts)}>")
        if self._link.can_send:
            self._link.send_in_order(kind, encode_pieces({PLAIN_TEXT: text, **parts}))
            return
        # A forked child has only its streams. The same goes for work between a session's steps.
        print(text)
        if parts:
            print(f"Only a run's first process can display {', '.join(parts)}.", file=sys.stderr)

    def _displays_of(self, value: object) -> list[dict[str, Any]]:
        """The images that a tool's reply holds are shown as images, after the rest of it."""
        from runner_source.notebook.tool_images import split_off_images

        rests, images = split_off_images(value)
        return [*map(self._forms_of, rests), *images]

    def _forms_of(self, value: Any, text: str | None = None) -> dict[str, Any]:
        """`text` is its plain text, if that has been worked out already."""
        from runner_source.notebook import mime
        from runner_source.notebook.text import text_of

        if mime.shows_itself(value, self._link.note):
            return {}
        forms = mime.forms_of(value, self._link.note)
        self.charts.remember(value, forms.get("image/png"))
        if text is None and PLAIN_TEXT not in forms:
            text = object.__repr__(value)
            with mime.noting_failure(value, "__repr__", self._link.note):
                text, _ = text_of(value, self.max_chars)
        return {PLAIN_TEXT: text, **forms}

    def _adapt_ipython(self, module: Any) -> None:
        """Without a shell of its own, IPython would print `repr`s and terminal codes."""
        module.display = self.display
        module.publish_display_data = lambda data, *args, **kwargs: self.publish(data)
        module.clear_output = lambda wait=False: None

    def _adapt_pillow(self, image: Any) -> None:
        image.Image.show = lambda picture, *args, **kwargs: self.display(picture)

    def _adapt_plotly(self, io: Any) -> None:
        def show(fig: object, *args: object, **kwargs: object) -> None:
            from runner_source.notebook import mime

            self.publish(mime.forms_of_plot(fig))

        io.show = show

    def _adapt_plotly_pages(self, html: Any) -> None:
        note = "No browser was opened for plotly's page. To display a figure, call its `show()`."
        html.webbrowser = SimpleNamespace(open=lambda *args, **kwargs: self._link.note(note))

    def _adapt_plotly_offline(self, offline: Any) -> None:
        """Its own functions need IPython, and would display the megabytes of plotly.js."""

        def iplot(figure_or_data: object, *args: object, **kwargs: object) -> None:
            self.display(import_module("plotly.graph_objects").Figure(figure_or_data))

        offline.iplot = iplot
        offline.init_notebook_mode = lambda connected=False: None


class _Handle:
    """Nothing that was shown can be changed, so each update is shown after it."""

    def __init__(self, display: Display, display_id: object) -> None:
        self.display_id = display_id
        self.display = self.update = display.display

    def __repr__(self) -> str:
        return f"<DisplayHandle display_id={self.display_id}>"
