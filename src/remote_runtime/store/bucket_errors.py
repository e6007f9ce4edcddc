"""What may be said of one of obstore's errors.

Its text can hold a signed URL, and the server's whole reply, which can repeat a key or a token.
What is said here ends up in a result that a model reads. So the text is only searched, and nothing
is taken from it but a status and the name of an error.
"""

import errno
import re

_STATUS = re.compile(r"status code: (\d{3})\b")
_CODE = re.compile(r"<Code>((?:[A-Z]+[a-z]+){1,8})</Code>")

_STATUSES = {
    "301": (errno.EIO, "the bucket is in another region; set AWS_REGION"),
    "401": (errno.EACCES, "check the credentials"),
    "403": (errno.EACCES, "check the credentials, and what they permit"),
    "404": (errno.ENOENT, "check that the bucket exists, and the endpoint"),
    "507": (errno.ENOSPC, "it is full"),
}
# The first that is found counts.
_PATTERNS = {
    r"TokenRequest|/latest/api/token|/oauth2/|/computeMetadata/": (
        errno.EACCES,
        "no credentials were found or accepted; set them in the environment",
    ),
    r"without LOCATION": _STATUSES["301"],
    r"MissingAccount": (errno.EINVAL, "no account is named; set AZURE_STORAGE_ACCOUNT_NAME"),
    r"BadScheme": (
        errno.EINVAL,
        "the endpoint is not HTTPS; to allow that, set AWS_ALLOW_HTTP=true or its like",
    ),
    r"InvalidCertificate": (errno.EIO, "the server's certificate is not trusted"),
    r"TimedOut|kind: Timeout": (errno.ETIMEDOUT, "the server did not answer in time"),
    r"dns error": (errno.EHOSTUNREACH, "the server's name was not found"),
    r"kind: Connect": (errno.ECONNREFUSED, "no connection could be made to the server"),
    r"HTTP error": (errno.ECONNRESET, "the connection to the server failed"),
}


def without_secrets(error: BaseException) -> OSError:
    text = str(error)
    if status := _STATUS.search(text):
        number, advice = _STATUSES.get(status[1], (errno.EIO, ""))
        code = f" ({found[1]})" if (found := _CODE.search(text)) else ""
        return OSError(number, f"the server answered {status[1]}{code}{advice and ': '}{advice}")
    for pattern, (number, problem) in _PATTERNS.items():
        if re.search(pattern, text):
            return OSError(number, problem)
    problem = f"obstore raised {type(error).__name__}; check the store's environment variables"
    return OSError(errno.EIO, problem)
