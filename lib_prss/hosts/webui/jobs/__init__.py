"""Guards a job that the host runs."""
