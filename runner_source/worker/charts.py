"""Displays matplotlib figures when they are shown or left open, and then closes them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from itertools import takewhile
from typing import Any

from remote_runtime.protocol.messages import PLAIN_TEXT
from runner_source.worker.import_hooks import ImportHooks

_PYPLOT = "matplotlib.pyplot"
_LISTED_GLYPHS = 20


class Charts:
    def __init__(
        self,
        hooks: ImportHooks,
        publish: Callable[[Mapping[str, Any]], None],
        note: Callable[[str], None],
    ) -> None:
        self.are_kept = False
        """Figures stay open once they have been shown."""
        self._has_closed_a_figure = False
        self._publish = publish
        self._note = note
        self._displayed: dict[int, int] = {}
        """The id of each object that the step has displayed as a PNG, and the hash of that."""
        self._missing_glyphs: dict[str, None] = {}
        hooks.add(_PYPLOT, self._adapt_pyplot)
        hooks.add("matplotlib._text_helpers", self._watch_glyphs)

    def remember(self, value: object, png: object) -> None:
        """A figure that is displayed need not be shown again, unless it changes."""
        if isinstance(png, bytes):
            self._displayed[id(value)] = hash(png)

    def show_those_before(self, result: object) -> None:
        """Open figures come in the order of their numbers, even if one of them is the result."""
        if isinstance(result, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
            self._show_at_the_end(takewhile(lambda each: each is not result, self._open_figures()))

    def finish(self) -> None:
        """Show what is still open."""
        self._show_at_the_end(self._open_figures())
        if not self.are_kept:
            self._displayed.clear()
        if self._missing_glyphs:
            glyphs = " ".join(list(self._missing_glyphs)[:_LISTED_GLYPHS])
            self._missing_glyphs.clear()
            self._note(
                f"A chart's font has no glyphs for {glyphs}, so they were drawn as boxes. "
                "Write its labels in Latin letters, or choose a font that has them."
            )

    def _adapt_pyplot(self, pyplot: Any) -> None:
        # Plain functions, since pyplot sets attributes on its `show`.
        pyplot.show = lambda *args, **kwargs: self._show_all()
        pyplot.Figure.show = lambda figure, *args, **kwargs: self._show(figure)
        save = pyplot.Figure.savefig

        @wraps(save)
        def save_and_check(figure: Any, fname: object, *args: object, **kwargs: object) -> object:
            is_a_file = isinstance(fname, (str, os.PathLike))
            if self._has_closed_a_figure and is_a_file and _is_blank(figure):
                self._note(
                    "`savefig` wrote a blank image, because a figure is closed once it is shown "
                    "or its run ends. Save it before `show`, in the run that draws it."
                )
            return save(figure, fname, *args, **kwargs)

        pyplot.Figure.savefig = save_and_check

    def _watch_glyphs(self, helpers: Any) -> None:
        """The warning alone would not do, since so many programs turn warnings off."""
        if warn := getattr(helpers, "warn_on_missing_glyph", None):

            def note_and_warn(code_point: int, *args: object) -> None:
                self._missing_glyphs[repr(chr(code_point))[1:-1]] = None
                warn(code_point, *args)

            helpers.warn_on_missing_glyph = note_and_warn

    def _show_at_the_end(self, figures: Iterable[Any]) -> None:
        for figure in figures:
            try:
                self._show(figure)
            except Exception as error:  # the program has finished, and its result stands
                print(f"A figure could not be drawn: {error}", file=sys.stderr)
                self._note(f"A figure could not be drawn: {error!s:.300}")

    def _show_all(self) -> None:
        for figure in self._open_figures():
            self._show(figure)

    def _open_figures(self) -> list[Any]:
        pyplot: Any = sys.modules.get(_PYPLOT)
        numbers = pyplot.get_fignums() if hasattr(pyplot, "get_fignums") else []
        return [pyplot.figure(number) for number in numbers]

    def _show(self, figure: Any) -> None:
        from runner_source.notebook import mime

        try:
            forms = mime.forms_of(figure, self._note)
            if forms and self._displayed.pop(id(figure), None) != hash(forms["image/png"]):
                self._publish({PLAIN_TEXT: repr(figure), **forms})
            if self.are_kept:
                self.remember(figure, forms.get("image/png"))
        finally:
            if not self.are_kept and (pyplot := sys.modules.get(_PYPLOT)):
                pyplot.close(figure)
                self._has_closed_a_figure = True


def _is_blank(figure: Any) -> bool:
    """It has nothing but titles and labels."""
    has_content = any(axes.has_data() or axes.texts or axes.tables for axes in figure.axes)
    return not (has_content or figure.images or figure.patches or figure.lines)
