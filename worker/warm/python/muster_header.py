"""Finds where a script's header ends: its imports, and the plain statements between them.

A plain statement changes nothing that an import could depend on, but for variables, `sys.path`,
the working folder and warning filters, which are all accounted for. It is also safe to run twice.
So an import in the header may be done before the script begins.
"""

from __future__ import annotations

import ast
import opcode
import os

from muster_plan import digest, read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from muster_plan import Source, Step

# By the last part of their names.
PLAIN_NAMES = """
    all any bool bytes dict enumerate float format frozenset getattr hasattr int isinstance len list
    map max min object print range repr reversed round set sorted str sum tuple type zip
    endswith items keys lower lstrip partition rstrip rsplit split startswith strip sub upper values
    abspath basename cwd dirname exists expanduser expandvars getcwd home is_dir is_file isdir
    isfile join joinpath normpath Path realpath relpath resolve absolute as_posix
    with_name with_suffix
    chdir getenv getpid cpu_count gethostname load_dotenv find_dotenv makedirs mkdir
    time monotonic perf_counter process_time now strftime timedelta
    filterwarnings simplefilter getLogger get_logger compile device
    ArgumentParser add_argument add_argument_group add_mutually_exclusive_group set_defaults
    parse_args parse_known_args
    auto defaultdict field namedtuple NewType OrderedDict ParamSpec partial TypeVar
    check_min_version require_version
    abstractmethod cache cached_property classmethod contextmanager dataclass final inference_mode
    lru_cache no_grad overload override property record setter staticmethod total_ordering wraps
"""
PLAIN_CALLS = frozenset(PLAIN_NAMES.split())
CONTAINER_CALLS = {"append", "copy", "extend", "get", "insert", "pop", "setdefault", "update"}
CONTAINERS = frozenset(("os.environ", "environ", "sys.path", "sys.argv"))
MAIN_TEST = "__name__ == '__main__'"
FIXED_TESTS = ("TYPE_CHECKING", MAIN_TEST, "sys.version_info", "sys.platform")
IMPORT_NAME = opcode.opmap["IMPORT_NAME"]
IMPORTS = (ast.Import, ast.ImportFrom)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

ast.unparse(ast.Pass())  # It may import, which must not come between the script's imports.


class NotPlain(Exception):
    """Completes "it is imported after ..."."""


def is_at_import(step: Step) -> bool:
    return bool(step["frames"] and step["frames"][-1][-1] == IMPORT_NAME)


def first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == MAIN_TEST


def has_fixed_test(node: ast.If) -> bool:
    return ast.unparse(node.test).removeprefix("typing.").startswith(FIXED_TESTS)


class File:
    def __init__(self, path: str, text: bytes) -> None:
        self.name = "the command" if path == "<string>" else os.path.basename(path)
        self.tree = ast.parse(text)
        self.functions = {node.name: node for node in self.tree.body if isinstance(node, FUNCTIONS)}
        self.containers = CONTAINERS | {
            target.id
            for node in self.tree.body
            if isinstance(node, ast.Assign) and isinstance(node.value, (ast.Dict, ast.List))
            for target in node.targets
            if isinstance(target, ast.Name)
        }
        self.entered: set[str] = set()

    def refuse(self, node: ast.AST) -> NotPlain:
        return NotPlain(f"line {getattr(node, 'lineno', 1)} of {self.name}")

    def check_call(self, callee: ast.expr) -> None:
        if isinstance(callee, ast.Name) and callee.id in self.functions:
            if callee.id not in self.entered:
                self.entered.add(callee.id)
                self.check_all(self.functions[callee.id].body, is_certain=False)
            return
        name = getattr(callee, "attr", None) or getattr(callee, "id", None)
        owner = ast.unparse(callee.value) if isinstance(callee, ast.Attribute) else ""
        is_plain = name in PLAIN_CALLS and (name != "compile" or owner == "re")
        if not is_plain and not (name in CONTAINER_CALLS and owner in self.containers):
            raise self.refuse(callee)

    def check_all(self, nodes: Iterable[ast.AST], is_certain: bool = True) -> None:
        for node in nodes:
            self.check(node, is_certain)

    def check(self, node: ast.AST, is_certain: bool) -> None:
        """An import that is not certain to happen would be wrong to do early."""
        children = list(ast.iter_child_nodes(node))
        for decorator in getattr(node, "decorator_list", ()):
            self.check_call(decorator.func if isinstance(decorator, ast.Call) else decorator)
        if isinstance(node, IMPORTS) and not is_certain:
            raise self.refuse(node)
        if isinstance(node, FUNCTIONS):
            children = [child for child in children if child not in node.body]
        elif isinstance(node, ast.Lambda):
            children = [node.args]
        elif isinstance(node, ast.Call):
            self.check_call(node.func)
        elif isinstance(node, ast.If) and is_main_block(node):
            children = list(node.orelse)  # An imported module does not run its body.
        elif isinstance(node, ast.If):
            is_certain = is_certain and has_fixed_test(node)
        elif isinstance(node, ast.Attribute):
            if not isinstance(node.ctx, ast.Load) or ast.unparse(node) == "sys.modules":
                raise self.refuse(node)
        elif isinstance(node, ast.Subscript):
            if (
                not isinstance(node.ctx, ast.Load)
                and ast.unparse(node.value) not in self.containers
            ):
                raise self.refuse(node)
        elif isinstance(node, (ast.For, ast.While)) or type(node).__name__ == "Match":
            is_certain = False
        self.check_all(children, is_certain)

    def check_way_to(self, line: int, body: list[ast.stmt], is_import: bool, is_call: bool) -> None:
        """All that has run in this body when it has come to that line."""
        imports = [n for n in body if is_import and isinstance(n, IMPORTS) and n.lineno == line]
        if imports:  # More may follow on the same line.
            body = body[: body.index(imports[-1])]
        for node in body:
            if first_line(node) > line:
                return
            if (node.end_lineno or 0) < line:
                if is_main_block(node):
                    self.check_all(getattr(node, "body", ()))
                self.check(node, True)
            elif isinstance(node, ast.Try) or (isinstance(node, ast.If) and has_fixed_test(node)):
                handlers = [
                    each for handler in getattr(node, "handlers", ()) for each in handler.body
                ]
                inner = [*node.body, *handlers, *node.orelse, *getattr(node, "finalbody", ())]
                self.check_way_to(line, inner, is_import, is_call)
            elif not (is_call and self.is_bare_call(node)):
                self.check(node, True)

    def is_bare_call(self, node: ast.stmt) -> bool:
        """As `main()` or `sys.exit(main(args))`. The next frame says what that has done."""
        call = getattr(node, "value", None) or getattr(node, "exc", None)
        while isinstance(call, ast.Call) and ast.unparse(call.func).lower().endswith("exit"):
            call = call.args[0] if call.args else None
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            return False
        self.check_all([*call.args, *call.keywords])
        return True

    def body_of(self, function_line: int) -> list[ast.stmt]:
        if not function_line:
            return self.tree.body
        for node in self.functions.values():
            if first_line(node) == function_line:
                return node.body
        raise NotPlain(f"line {function_line} of {self.name}")


class Header:
    """Is asked about each step in turn."""

    def __init__(self, command: bytes) -> None:
        self.command = command  # What follows -c, if anything.
        self.files: dict[Source, File] = {}
        self.relied: list[Source] = []
        self.end = ""  # Completes "it is imported after ...".

    def file(self, source: Source) -> File:
        path, known = source
        if source not in self.files:
            try:
                text = self.command if path == "<string>" else read_file(path)
                if digest(text) != known:
                    raise NotPlain(
                        f"{path}, which {'was edited' if known else 'is no source file'}"
                    )
                self.files[source] = File(path, text)
            except (OSError, SyntaxError, ValueError):
                raise NotPlain(f"{path}, which cannot be read") from None
        return self.files[source]

    def rely(self) -> None:
        """An import has been done on the strength of all that has been read so far."""
        self.relied = list(self.files)

    def edited_file(self) -> str | None:
        for path, known in self.relied:
            if path != "<string>" and not (
                os.path.isfile(path) and digest(read_file(path)) == known
            ):
                return path
        return None

    def has(self, step: Step) -> bool:
        if self.end:
            return False
        try:
            for source in step["finished"]:
                file = self.file(source)
                file.check_all(file.tree.body)
            frames = step["frames"]
            if frames is None:
                raise NotPlain("the script's work has begun")
            for depth, (_, source, function_line, line, _, code) in enumerate(frames, 1):
                file = self.file(source)
                file.check_way_to(
                    line, file.body_of(function_line), code == IMPORT_NAME, depth < len(frames)
                )
        except NotPlain as end:
            self.end = str(end)
        return not self.end
