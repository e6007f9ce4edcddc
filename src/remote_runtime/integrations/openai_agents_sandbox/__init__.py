"""A sandbox client for the OpenAI Agents SDK, on which a `SandboxAgent`'s own tools run."""

from remote_runtime.integrations._extras import needs_extra

with needs_extra("openai-agents"):
    from remote_runtime.integrations.openai_agents_sandbox._client import SandboxClient

__all__ = ["SandboxClient"]
