"""In muster.torch, only _internals.py uses a private name of PyTorch's."""

import ast
import functools
import importlib.util
import re
from pathlib import Path

import pytest
from pool import ROOT

PACKAGE = ROOT / "client/python/muster"
# Where PyTorch defines the objects that muster.torch handles.
PARTS_OF_PYTORCH = "_tensor.py", "_C", "amp", "autograd", "distributed", "nn", "optim", "utils/data"
DEFINITION = re.compile(r"(?:\bdef |\bclass |\bself\.|^ *)(_[A-Za-z]\w*)(?=[(:]| =)", re.MULTILINE)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def sources_in(*places):
    files = (file for p in places for file in ([p] if p.is_file() else p.rglob("*.py*")))
    return (file.read_text() for file in files if file.suffix in (".py", ".pyi"))


def members_in(source):
    """What its classes define: in their bodies, or on self."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name
            case ast.ClassDef(body=body):
                for member in body:
                    match member:
                        case (
                            ast.FunctionDef(name=name)
                            | ast.AnnAssign(target=ast.Name(id=name))
                            | ast.Assign(targets=[ast.Name(id=name)])
                        ):
                            yield name


def folder_of(package):
    return Path(importlib.util.find_spec(package).origin).parent


@functools.cache
def only_pytorchs():
    """The names that give an attribute away, whatever it is taken from."""
    # Too many files to parse.
    pytorch = sources_in(*(folder_of("torch") / part for part in PARTS_OF_PYTORCH))
    others = sources_in(PACKAGE, folder_of("accelerate"), folder_of("torchdata"))
    names = {name for source in pytorch for name in DEFINITION.findall(source)}
    return names.difference(*map(members_in, others))


def root_of(expression):
    while isinstance(expression, ast.Attribute):
        expression = expression.value
    return getattr(expression, "id", None)


def imports_of(tree):
    """Each import's local name, and the dotted name that it imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((a.asname or a.name.partition(".")[0], a.name) for a in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((a.asname or a.name, f"{node.module}.{a.name}") for a in node.names)


def attributes_of(tree):
    """Each attribute, with the expression that it is taken from."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=owner, attr=name):
                yield owner, name
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr" | "delattr"),
                args=[owner, ast.Constant(value=str(name)), *_],
            ):
                yield owner, name


def private_names(source):
    tree = ast.parse(source)
    imports = list(imports_of(tree))
    packages = {local: dotted.partition(".")[0] for local, dotted in imports}
    texts = [n.value for n in ast.walk(tree) if isinstance(getattr(n, "value", None), str)]
    texts += [dotted for _, dotted in imports]
    modules = (name for name in texts if name.startswith("torch."))
    found = {part for name in modules for part in name.split(".") if is_private(part)}
    for owner, name in attributes_of(tree):
        package = packages.get(root_of(owner))
        if is_private(name) and (package == "torch" or (not package and name in only_pytorchs())):
            found.add(name)
    return found


def test_no_other_module_uses_one():
    used = {file: private_names(file.read_text()) for file in PACKAGE.glob("torch/**/*.py")}
    assert used.pop(PACKAGE / "torch/_internals.py")
    assert {name: found for name, found in used.items() if found} == {}


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("from torch._C import Generator", {"_C"}),
        ("from torch.utils import _pytree as trees", {"_pytree"}),
        ("import torch._dynamo\nimport torch.nn", {"_dynamo"}),
        ("import torch.distributed as dist\ndist.distributed_c10d._new_name", {"_new_name"}),
        ("tensor._version", {"_version"}),
        ("self._group._get_backend(device)", {"_get_backend"}),
        ("getattr(wrapper, '_remove_autograd_hooks')", {"_remove_autograd_hooks"}),
        ("sys.modules['torch.distributed.tensor._redistribute']", {"_redistribute"}),
        ("from muster.torch._group import Group\nstate._manager", set()),
        ("accelerator._optimizers, accelerator._schedulers", set()),
        ("import sys, torch\nsys._getframe(), torch.__version__", set()),
    ],
)
def test_what_counts_as_one(source, names):
    assert private_names(source) == names
