"""Measuring and showing values that may be huge, at a cost that does not depend on their size."""

from collections.abc import Mapping


def json_size(value: object, most: int) -> int:
    """Roughly its length as JSON, or `most` if it is longer."""
    size, pending = 0, [value]
    while pending and size < most:
        item = pending.pop()
        if isinstance(item, str | bytes):
            size += len(item) + 2
        elif isinstance(item, int):
            size += item.bit_length() // 3 + 1
        elif isinstance(item, list | tuple):
            if (size := size + 2 + 2 * len(item)) < most:
                pending += item
        elif isinstance(item, Mapping):
            if (size := size + 2 + 4 * len(item)) < most:
                pending += [*item, *item.values()]
        else:
            size += 4
    return min(size, most)


def shown(value: object, most: int = 200) -> str:
    """Its `repr`, or a description if that is long, since a cut could split a secret."""
    if json_size(value, most) < most:
        return repr(value)
    if isinstance(value, str | bytes):
        return f"a text of {len(value)} characters" if isinstance(value, str) else "these bytes"
    if isinstance(value, list | tuple):
        return f"a list of length {len(value)}"
    return f"an object of size {len(value)}" if isinstance(value, Mapping) else "a huge number"
