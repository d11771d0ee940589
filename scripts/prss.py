from modules import shared

__all__ = ["PrssScript"]

try:
    from lib_prss.hosts.webui.script import PrssScript, register

    register()
except Exception as error:
    # The host would print the error and go on to serve unchecked images.
    if getattr(shared.cmd_opts, "prss_force", None) is not None:
        raise SystemExit(f"PRSS could not start, and --prss-force allows no job without it: {error!r}") from error
    raise
