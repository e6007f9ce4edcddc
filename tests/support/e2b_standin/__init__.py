"""A stand-in for E2B on loopback. The real SDK talks to it, and it runs real processes.

It isolates nothing: a "sandbox" is a set of this machine's processes and folders.
"""

from tests.support.e2b_standin.cgroup import can_limit_memory
from tests.support.e2b_standin.proxy import Proxy
from tests.support.e2b_standin.standin import StandIn

__all__ = ["Proxy", "StandIn", "can_limit_memory"]
