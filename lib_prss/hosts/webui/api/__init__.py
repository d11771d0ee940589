"""The routes that PRSS adds to the host's API."""
