"""Lesser kernels, imitated by changing what the bundled runner hears from this one."""

import json
import platform
from dataclasses import dataclass

from remote_runtime.host import bundle

_SECCOMP_CALL = {"x86_64": 317, "aarch64": 277}.get(platform.machine(), -1)

_IMITATION = """
def call(function, *arguments, real=call):
    number = arguments[0] if function == "syscall" else None
    if function == "unshare" and not {kernel.user_namespaces}:
        raise OSError(errno.EPERM, "no user namespaces")
    if number == {seccomp_call} and not {kernel.seccomp}:
        raise OSError(errno.ENOSYS, "no seccomp")
    if number == {seccomp_call} and arguments[2] and not {kernel.listener}:
        raise OSError(errno.EBUSY, "there is a listener already")
    if number == 444 and {kernel.landlock} == 0:
        raise OSError(errno.ENOSYS, "no Landlock")
    if number == 444 and arguments[1] is None:
        return {kernel.landlock} or real(function, *arguments)
    return real(function, *arguments)
"""


@dataclass(frozen=True)
class Kernel:
    user_namespaces: bool = True
    seccomp: bool = True
    landlock: int | None = None
    """The version to report. `None` is this kernel's own, and 0 is no Landlock."""
    listener: bool = True
    redirect: bool = False
    """Whether /tmp can be redirected. That would turn aside attempts before they met the walls."""

    def runner(self):
        """A replacement for `bundle.runner`."""
        loader, _, modules = bundle.runner().decode().partition("\0")
        sources = json.loads(modules)
        sources["runner_source/linux.py"] += _IMITATION.format(
            kernel=self, seccomp_call=_SECCOMP_CALL
        )
        if not self.redirect:
            sources = {path: text for path, text in sources.items() if not path.endswith(".so")}
        patched = f"{loader}\0{json.dumps(sources)}".encode()
        return bundle.runner if self == Kernel() else lambda: patched
