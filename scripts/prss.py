from lib_prss.webui.script import PrssScript, register

__all__ = ["PrssScript"]

register()
