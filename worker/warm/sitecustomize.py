"""Turns an interpreter that is starting up into a fork server.

Only forked ranks come out of this module. Python then runs their script as it would have anyway,
so that arguments, `__main__`, tracebacks and the exit are its own work.
"""

import os
import sys


def hide() -> None:
    folder = os.path.dirname(__file__)
    sys.path.remove(folder)
    sys.path_importer_cache.pop(folder, None)
    for name, module in list(sys.modules.items()):
        if os.path.dirname(getattr(module, "__file__", None) or "") == folder:
            del sys.modules[name]


try:
    import muster_server

    hide()
    muster_server.serve()
except BaseException as error:
    # Otherwise Python would go on to run the script, in a process that is no rank.
    sys.excepthook(type(error), error, error.__traceback__)
    os._exit(1)

if __name__ not in sys.modules:
    raise ModuleNotFoundError(name=__name__)  # The installation has no such module of its own.
