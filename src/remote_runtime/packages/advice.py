"""What to tell a program whose import failed because a package is missing."""

import re
import sys
from collections.abc import Sequence

from remote_runtime.packages.permission import is_installable
from remote_runtime.packages.requirements import NPM_PREFIX, name_of, parse

_DISTRIBUTIONS = {
    "Bio": "biopython",
    "Crypto": "pycryptodome",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "git": "gitpython",
    "google.protobuf": "protobuf",
    "jwt": "pyjwt",
    "mpl_toolkits": "matplotlib",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
    "z3": "z3-solver",
}
_STANDARD_ELSEWHERE = (
    "aifc annotationlib asynchat asyncore audioop cgi cgitb chunk compression crypt distutils"
    " imghdr imp lib2to3 mailcap nntplib pipes smtpd sndhdr sunau telnetlib uu xdrlib"
)
"""Modules that are standard in some versions of Python, which may not include the host's."""


def advice_on_missing(
    error_message: str,
    language: str,
    installable: bool | Sequence[str],
    present: Sequence[str] = (),
) -> str | None:
    """A note on how to get the module that the error says is missing, if a package can give it."""
    if language == "python":
        package = _missing_distribution(error_message)
    elif language == "typescript":
        package = _missing_npm_package(error_message)
    else:
        return None
    if package is None:
        return None
    try:
        [name] = parse([package]).as_list()
    except ValueError:
        return None
    if name in map(name_of, present):
        return f"The package {name} is installed, so its module must have another name."
    if language == "python" and is_installable(name, installable):
        return f"If the missing module is a package, add the line `%pip install {name}` to get it."
    return (
        "The program cannot install the missing module. Do without it, or the host must give it"
        f' in `packages=["{name}"]`.'
    )


def _missing_distribution(message: str) -> str | None:
    found = re.search(r"No module named '([\w.]{1,100})'", message)
    if not found or found[1] in sys.stdlib_module_names or found[1] in _STANDARD_ELSEWHERE.split():
        return None
    # Python names the first part that it could not find, so `a.b` means that `a` is installed.
    return _DISTRIBUTIONS.get(found[1], None if "." in found[1] else found[1])


def _missing_npm_package(message: str) -> str | None:
    name = r"(?:@[\w.-]{1,100}/)?[\w.-]{1,100}"
    found = re.search(rf"Cannot find (?:module|package) '(?:npm:)?({name})[/']", message)
    return NPM_PREFIX + found[1] if found else None
