"""Finding things by a few words, some of them misspelled."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Generic, TypeVar

from remote_runtime.codemode.errors import MISSING_EXTRA
from remote_runtime.codemode.workload import checkpoint

Item = TypeVar("Item")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_NAME_WEIGHT = 3
_TYPO_WEIGHT = 0.6
_QUERY_WORDS = 12
_NAME_CHARS = 200
_TEXT_CHARS = 50_000
_NAMES_AT_ONCE = 2000


def nearest(name: str, known: Iterable[str], *, cutoff: float = 0.6) -> list[str]:
    """The three known names that are most like this one, if their likeness reaches `cutoff`."""
    try:
        from rapidfuzz import fuzz, process
    except ImportError:
        raise ImportError(MISSING_EXTRA) from None

    name, rest = name[:_NAME_CHARS], iter(known)
    scored: list[tuple[float, str]] = []
    while names := list(islice(rest, _NAMES_AT_ONCE)):
        checkpoint()
        found = process.extract(name, names, scorer=fuzz.ratio, limit=3, score_cutoff=100 * cutoff)
        scored += [(score, match) for match, score, _ in found]
    return [match for _, match in heapq.nlargest(3, scored)]


class Index(Generic[Item]):
    def __init__(self, documents: Iterable[tuple[Item, str, str]]) -> None:
        """Each document is an item, its name and the rest of its text."""
        self._items: list[Item] = []
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)
        for place, (item, name, text) in enumerate(documents):
            self._items.append(item)
            name_words = _words(name)
            for word in _words(text[:_TEXT_CHARS]):
                self._postings[word][place] = 1
            for word in name_words:  # of two names that match, the shorter is the closer
                self._postings[word][place] = _NAME_WEIGHT + 1 / len(name_words)

    def find(self, query: str, limit: int) -> list[Item]:
        scores: dict[int, float] = defaultdict(float)
        for word in list(dict.fromkeys(_words(query[:1000])))[:_QUERY_WORDS]:
            best: dict[int, float] = {}
            for known, confidence in self._matching_words(word):
                checkpoint()
                postings = self._postings[known]
                rarity = math.log(1 + len(self._items) / len(postings))
                for place, weight in postings.items():
                    best[place] = max(best.get(place, 0), confidence * rarity * weight)
            for place, score in best.items():
                scores[place] += score
        ranked = heapq.nsmallest(limit, scores, key=lambda place: (-scores[place], place))
        return [self._items[place] for place in ranked]

    def _matching_words(self, word: str) -> list[tuple[str, float]]:
        if word in self._postings:
            return [(word, 1)]
        similar = nearest(word, self._postings, cutoff=0.72)
        similar += [known for known in self._postings if len(word) > 2 and known.startswith(word)]
        return [(known, _TYPO_WEIGHT) for known in similar]


def _words(text: str) -> list[str]:
    words = (word.lower() for word in _WORD.findall(text))
    return [word.removesuffix("s") if len(word) > 3 else word for word in words]
