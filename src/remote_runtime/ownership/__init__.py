"""Which sandboxes exist, whose they are, and removing those that nobody owns."""

from remote_runtime.ownership.inventory import SandboxRecord, collect_garbage, list_sandboxes
from remote_runtime.ownership.ledger import LedgerError

__all__ = ["LedgerError", "SandboxRecord", "collect_garbage", "list_sandboxes"]
