"""Measuring: the testbed, metrics and rival methods."""
