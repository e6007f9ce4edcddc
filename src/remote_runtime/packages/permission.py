"""Which packages a program may install, by the `installable` setting and what the host gave it."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from remote_runtime.packages.requirements import (
    MAX_CHARACTERS,
    MAX_REQUIREMENTS,
    NPM_PREFIX,
    Requirements,
    name_of,
    parse,
)

_NAME_PATTERN = r"[\w*?][\w.*?-]*|npm:(?:@[\w.*?-]+/?|[\w*?])[\w.*?-]*"


def split_allowed(
    texts: Sequence[str], installable: bool | Sequence[str], granted: Requirements
) -> tuple[Requirements, dict[str, str]]:
    """Divides untrusted texts into what is allowed, and each refused text with its reason."""
    allowed, refused = Requirements(), {}
    given = granted.as_list()
    seen: set[str] = set()
    for text in texts:
        if not isinstance(text, str):
            refused[f"<{type(text).__name__}>"] = "a package must be a string"
            continue
        seen.add(text)
        if len(seen) > MAX_REQUIREMENTS:
            refused[text] = f"at most {MAX_REQUIREMENTS} packages can be asked for; ask for fewer"
            break
        try:
            [wanted] = parse([text]).as_list()
        except ValueError as error:
            refused[text] = str(error)
            continue
        # A bare name is met by whichever version is granted, which saves building another set.
        if met_by := [other for other in given if wanted in (other, name_of(other))]:
            allowed |= parse(met_by)
        elif is_installable(name_of(wanted), installable):
            allowed |= parse([wanted])
        else:
            refused[text] = (
                f"{wanted!r} is not among the packages that a program may install; the host must"
                " give it in `packages=`, or allow it in `installable=`"
            )
    return allowed, refused


def check_patterns(patterns: Sequence[str]) -> None:
    """Brackets are refused, since `requests[socks]` would match `requestss` and not `requests`."""
    example = "such as 'polars', 'types-*' or 'npm:@scope/*'"
    if isinstance(patterns, str):
        raise ValueError(f"installable must be True, False or a list of patterns, {example}")
    for pattern in patterns:
        is_short = isinstance(pattern, str) and len(pattern) <= MAX_CHARACTERS
        if not is_short or not re.fullmatch(_NAME_PATTERN, pattern, re.ASCII):
            raise ValueError(
                f"{pattern!r:.60} is not a pattern of package names; give a name with no version"
                f" or extras, in which * and ? are wildcards, {example}"
            )


def is_installable(name: str, installable: bool | Sequence[str]) -> bool:
    if isinstance(installable, bool):
        return installable
    from packaging.utils import canonicalize_name

    for pattern in installable:
        is_npm = pattern.startswith(NPM_PREFIX)
        canonical = pattern if is_npm else canonicalize_name(pattern)
        if is_npm == name.startswith(NPM_PREFIX) and fnmatchcase(name, canonical):
            return True
    return False
