"""Run model-written code in a sandbox, with functions that stay on the host."""
