"""The `prss` command."""
