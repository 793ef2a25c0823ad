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
    chdir getenv getpid cpu_count gethostname load_dotenv find_dotenv
    read read_text readlines splitlines splitext safe_load loads version find_spec
    abs cast unique runtime_checkable SimpleNamespace Namespace Field
    is_available device_count add_subparsers add_parser NullHandler
    time monotonic perf_counter process_time now strftime timedelta
    filterwarnings simplefilter getLogger get_logger device
    ArgumentParser add_argument add_argument_group add_mutually_exclusive_group set_defaults
    parse_args parse_known_args
    auto defaultdict field namedtuple NewType OrderedDict ParamSpec partial TypeVar
    check_min_version require_version
    abstractmethod cache cached_property classmethod contextmanager dataclass final inference_mode
    lru_cache no_grad overload override property record setter staticmethod total_ordering wraps
"""
PLAIN_CALLS = frozenset(PLAIN_NAMES.split())
OWN_OBJECT_CALLS = {
    "replace",
    "append",
    "copy",
    "extend",
    "get",
    "insert",
    "pop",
    "setdefault",
    "update",
}
# By how their whole names begin.
PLAIN_PREFIXES = (
    "re.compile",
    "math.",
    "json.load",
    "yaml.load",
    "tomllib.load",
    "click.",
    "transforms.",
)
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


def root_name(node: ast.AST) -> str:
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def is_repeatable(call: ast.Call, name: str) -> bool:
    """For calls that are plain only with the right arguments."""
    words = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    if name in ("mkdir", "makedirs"):
        return words.get("exist_ok") == "True"
    modes = [ast.unparse(each) for each in call.args[1:2]] or [words.get("mode", "'r'")]
    return ast.unparse(call.func) == "open" and modes[0] in ("'r'", "'rb'", "'rt'")


class File:
    """`others` are all the user's files that have run, this one included."""

    def __init__(self, path: str, text: bytes, others: Iterable[File]) -> None:
        self.name = "the command" if path == "<string>" else os.path.basename(path)
        self.tree, self.others = ast.parse(text), others
        self.functions = {node.name: node for node in self.tree.body if isinstance(node, FUNCTIONS)}
        self.definitions: dict[str, list[ast.stmt]] = {}
        self.imported: dict[str, str] = {}  # Names that may stand for something of another module.
        self.loggers: set[str] = set()
        for node in ast.walk(self.tree):
            if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
                self.definitions.setdefault(node.name, []).append(node)
            elif isinstance(node, ast.alias):
                self.imported[node.asname or node.name.partition(".")[0]] = node.name
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self.note_assignment(node.targets[0].id, node.value)
        self.entered: set[ast.stmt] = set()

    def note_assignment(self, name: str, value: ast.expr) -> None:
        if isinstance(value, ast.Call) and ast.unparse(value).endswith("getLogger(__name__)"):
            self.loggers.add(name)
        elif isinstance(value, (ast.Name, ast.Attribute)) and root_name(value) in self.imported:
            self.imported[name] = ast.unparse(value)

    def refuse(self, node: ast.AST) -> NotPlain:
        return NotPlain(f"line {getattr(node, 'lineno', 1)} of {self.name}")

    def may_change(self, owner: ast.expr) -> bool:
        """The script's own objects, and what is accounted for."""
        if isinstance(owner, ast.Call):
            return ast.unparse(owner.func).endswith(("getenv", "environ.get", "basename", "strip"))
        return ast.unparse(owner) in CONTAINERS or root_name(owner) not in self.imported

    def check_definition(self, node: ast.stmt) -> None:
        """What calling one of the user's functions or classes does."""
        if node in self.entered:
            return
        self.entered.add(node)
        if not isinstance(node, ast.ClassDef):
            self.check_all(getattr(node, "body", ()), is_certain=False)
            return
        for base in node.bases:
            if not ast.unparse(base).endswith(("Enum", "NamedTuple", "TypedDict", "BaseModel")):
                self.check_call(base)
        for member in node.body:
            if getattr(member, "name", "") in ("__new__", "__init__", "__post_init__"):
                self.check_definition(member)

    def check_call(self, callee: ast.expr, call: ast.Call | None = None) -> None:
        owner = callee.value if isinstance(callee, ast.Attribute) else None
        name = getattr(callee, "attr", "") or root_name(callee)
        name = name if owner else self.imported.get(name, name).rpartition(".")[2]
        # The user may have a get_logger or a parse_args that does more than its name says.
        own = [(file, node) for file in self.others for node in file.definitions.get(name, ())]
        is_library = root_name(callee) in ("os", "sys", "re", "json", "logging") and owner
        for file, node in () if is_library else own:
            file.check_definition(node)
        is_plain = (
            name in PLAIN_CALLS
            or (own and not owner)
            or ast.unparse(callee).startswith(PLAIN_PREFIXES)
            or (owner and name in OWN_OBJECT_CALLS and self.may_change(owner))
            or (root_name(callee) in self.loggers and name in ("setLevel", "addHandler"))
            or (call and is_repeatable(call, name))
        )
        if not is_plain:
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
            self.check_call(node.func, node)
        elif isinstance(node, ast.If) and is_main_block(node):
            children = list(node.orelse)  # An imported module does not run its body.
        elif isinstance(node, ast.If):
            is_certain = is_certain and has_fixed_test(node)
        elif isinstance(node, ast.keyword) and node.arg == "default_factory":
            if isinstance(node.value, ast.Lambda):
                children = [node.value.body]
            else:
                self.check_call(node.value)
        elif isinstance(node, (ast.Attribute, ast.Subscript)):
            is_change = not isinstance(node.ctx, ast.Load) and not self.may_change(node.value)
            if is_change or (getattr(node, "attr", "") == "modules" and root_name(node) == "sys"):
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
                        f"{path}, which {'was edited' if known else 'is not a source file'}"
                    )
                self.files[source] = File(path, text, self.files.values())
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
            frames = step["frames"]
            for frame in frames or ():
                self.file(frame[1])
            for file in [self.file(source) for source in step["finished"]]:
                file.check_all(file.tree.body)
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
