"""Runs as any Python of a rank starts up, however old it is. docs/warm-start.md says what for."""

import os
import sys

if sys.hexversion >= 0x03090000 and sys.implementation.name == "cpython":
    known = set(sys.modules)
    path = sys.path[:]
    # So that no module of the user's is taken for one of the standard library's.
    standard = [entry for entry in path if entry.endswith("lib-dynload")]
    sys.path[:] = [os.path.dirname(__file__), os.path.dirname(os.__file__)] + standard  # noqa: RUF005
    # Compiling the hook at each start would take longer than all that it does.
    sys.dont_write_bytecode = False
    import muster_hook

    muster_hook.run(known, path)
elif os.environ.get("MUSTER_WARM", "").startswith("early"):
    os._exit(1)  # It is no rank, and must not run the script.
else:
    import site

    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    site.execsitecustomize()
    sys.modules.setdefault(__name__, own)

if __name__ not in sys.modules:
    raise ModuleNotFoundError(name=__name__)  # The installation has no such module of its own.
