"""The one long-lived process of a sandbox, which carries out the host's runs under their limits."""
