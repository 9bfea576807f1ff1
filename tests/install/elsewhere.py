"""Makes this machine's Python look like another system's, as far as our commands can tell."""

UNIX_MODULES = ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty")
OTHER_COMMANDS = ("kiwi-operator", "kiwi-sandbox", "kiwi-stand-in", "kiwi-store")
LOAD_THE_PLUGIN = """
import importlib, pkgutil, kiwi_operator.plugin as plugin
for one in pkgutil.walk_packages(plugin.__path__, "kiwi_operator.plugin."):
    print(importlib.import_module(one.name).__name__)
"""


def pretending(system, machine, without=()):
    """One line of Python, which also serves as a .pth file."""
    return (
        f"import platform, sys; platform.system = lambda: {system!r}; "
        f"platform.machine = lambda: {machine!r}; "
        f"sys.modules.update(dict.fromkeys({tuple(without)!r}))\n"
    )
