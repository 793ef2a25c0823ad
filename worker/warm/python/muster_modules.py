"""Tells installed modules from the user's own, and says how a module has come out."""

from __future__ import annotations

import marshal
import os
import sys
import time

from muster_plan import FOLDER, digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
AGENT_FOLDER = os.path.dirname(FOLDER) + "/"
FUNCTION = type(digest)
SEPARATORS = str.maketrans("_/.:<>", "      ")
IMPORT_SECONDS = 300
ITEMS_MAX = 16
SETTINGS_MAX = 100


def is_installed(path: str) -> bool:
    in_packages = "/site-packages/" in path or "/dist-packages/" in path
    return in_packages or path.startswith((STANDARD_LIBRARY, AGENT_FOLDER, "<"))


def is_standard(path: str) -> bool:
    return path.startswith((STANDARD_LIBRARY, "<")) and "-packages/" not in path


def is_named(module: str, named: list[str]) -> bool:
    """By --preload, which vouches for the whole package."""
    return any(module.partition(".")[0] == name.partition(".")[0] for name in named)


def first_path_entry() -> list[str]:
    """What Python is going to put in front of sys.path for this command."""
    program = sys.argv[0]
    if os.path.isdir(program) or program.endswith((".zip", ".pyz")):
        return [os.path.abspath(program)]
    if getattr(sys.flags, "safe_path", False):
        return []
    if program == "-m":
        return [os.getcwd()]
    return ["" if program in ("-c", "-", "") else os.path.dirname(os.path.realpath(program))]


def import_named(named: list[str]) -> None:
    """Those of --preload come before the script's first line, in a cold start too."""
    entries = first_path_entry() if named else []
    sys.path[:0] = entries
    for name in named:
        try:
            __import__(name)
        except Exception as error:
            print(f"[muster: --preload {name}: {type(error).__name__}: {error}]", file=sys.stderr)
    for entry in entries:
        if entry in sys.path:
            sys.path.remove(entry)


def namespace(module: object) -> dict[str, Any]:
    """Without waking a module that loads itself when it is first used."""
    try:
        found: dict[str, Any] = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return found


def location(module: object) -> str:
    names = namespace(module)
    path = names.get("__file__") or next(iter(names.get("__path__", ())), "<built-in>")
    return path if isinstance(path, str) else "<unknown>"


def modules_since(count: int) -> list[str]:
    return list(sys.modules)[count:]


def is_noise(value: Any) -> bool:
    """Whether it is an address, a hash, a pid, a time or a random name, as far as that shows."""
    if type(value) is str:
        words = value.replace("-", "").translate(SEPARATORS).split()
        return any(len(word) >= 12 and not word.strip("0123456789abcdef") for word in words)
    if type(value) is float:
        clocks = time.time(), time.monotonic()
        return value != round(value, 3) and any(0 <= now - value < IMPORT_SECONDS for now in clocks)
    return bool(
        value == os.getpid() or (abs(value) >= 1 << 40 and value & (value + 1) & (value - 1))
    )


def without_random_names(path: str) -> str:
    """Those of tempfile. Some versions of PyTorch write a module into such a folder at import."""
    first, *rest = path.split("/tmp")
    names = (part[8:] if is_random_name(part[:8]) else part for part in rest)
    return "/tmp".join([first, *names])


def is_random_name(text: str) -> bool:
    return len(text) == 8 and not text.strip("abcdefghijklmnopqrstuvwxyz0123456789_")


def sketch(value: Any, depth: int = 2) -> object:
    kind = type(value)
    if kind is bool or (kind in (str, int, float) and not is_noise(value)):
        return without_random_names(value) if kind is str and "/tmp" in value else value
    if kind in (tuple, list, set, frozenset, dict) and depth and len(value) <= ITEMS_MAX:
        items = [sketch(each, depth - 1) for each in (value.values() if kind is dict else value)]
        return items if kind is tuple else sorted(map(repr, items))
    if kind is FUNCTION:
        return without_random_names(value.__code__.co_filename), value.__code__.co_name
    if issubclass(kind, type):
        return [type.__repr__(each) for each in (value, *type.__getattribute__(value, "__bases__"))]
    if kind.__name__ in ("dtype", "device") and kind.__module__ == "torch":
        return str(value)
    if kind.__name__ == "Tensor" and kind.__module__ == "torch":
        return str(value.dtype), str(value.device)
    return kind.__name__


def settings_around(name: str, issuer: str) -> dict[str, bytes]:
    """The public constants of the packages that a library's late import is likely to look at."""
    parts = name.split(".") if issuer else []
    modules = {issuer, issuer.partition(".")[0], *(".".join(parts[:i]) for i in range(len(parts)))}
    found = [
        (f"{module}.{key}", digest(repr(sketch(value)).encode()))
        for module in sorted(modules)
        for key, value in list(namespace(sys.modules.get(module)).items())
        if type(value) in (bool, int, float, str, tuple, type(None)) and str(key)[:1] != "_"
    ]
    return dict(found[:SETTINGS_MAX])


def fingerprint(names: list[str]) -> bytes:
    """Differs if the modules took up something that the script had patched or set by then.

    Standard ones are left out, since an early interpreter has loaded some before, for itself.
    """
    sketches = [
        (name, key, sketch(value))
        for name in sorted(names)
        if not is_standard(location(sys.modules.get(name.partition(".")[0])))
        for key, value in sorted(namespace(sys.modules.get(name)).items(), key=lambda p: str(p[0]))
        if type(key) is str and (key == "__file__" or not key.startswith("__"))
    ]
    return digest(marshal.dumps(sketches, 2))  # Later versions depend on reference counts.
