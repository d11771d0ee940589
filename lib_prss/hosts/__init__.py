"""The programs that draw pictures, each behind the protocols of the core."""
