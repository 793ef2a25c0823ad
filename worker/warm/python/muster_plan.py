"""The import plan, and the memory file in which a slot's processes and their agent keep it."""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NamedTuple, TypedDict

    Variables = dict[bytes, bytes]
    Changes = dict[bytes, bytes | None]  # None unsets.
    Hash = bytes
    Source = tuple[str, Hash]  # A file of the user's.

    class Frame(NamedTuple):
        module: str
        source: Source
        function_line: int  # 0 at the top of a module.
        line: int
        instruction: int
        opcode: int

    class Start(TypedDict):
        """How a Python was started."""

        executable: str
        argv: list[bytes]
        folder: str
        changes: Changes  # What wrappers did to the variables that the agent gave.
        streams: list[str]
        settings: dict[str, Any]  # Those that a wrapper may have chosen.

    class Step(TypedDict):
        """One import of an installed module, with all that it imports in turn."""

        name: str
        seconds: float
        bytes: int  # Of memory.
        has_failed: bool
        starts_cuda: bool
        # The user's code round it, outermost first. None if a library had called that code.
        frames: list[Frame] | None
        issuer: str  # The installed module that asked for it, or "" for the user's code.
        fingerprint: Hash
        settings: dict[str, Hash]  # Of the packages round it, as it began.
        sets: list[bytes]  # Variables.
        # What the user's code has done since the step before.
        finished: list[Source]
        changes: Changes
        path: list[str | int] | None  # A number is a place in the former sys.path.
        folder: str
        argv: list[str] | None

    class Plan(TypedDict):
        start: Start
        steps: list[Step]
        writer: tuple[str, int]  # A token of the rank's, and a pid.
        copy: str  # Where its host has the job's shipped files, or "".


FOLDER = os.path.dirname(__file__)

# Where the parts of the file begin, as in plan_file.h. Each begins with its length.
PLAN, AVOIDED, SECRETS, BUSY, GUESS, LATE, JOB = (
    kib << 10 for kib in (0, 256, 288, 319, 320, 384, 512)
)
CPUS = b"MUSTER_CPUS"  # As in keeper.h.
HASH_BYTES, PRIME = 8, 0xD1B54A32D192ED51
SECRET_WORDS = (
    b"TOKEN",
    b"KEY",
    b"SECRET",
    b"PASSWORD",
    b"PASSWD",
    b"PASS",
    b"CREDENTIALS",
    b"AUTH",
)
SECRET_BYTES_MIN = 8
PLACEHOLDER = b"withheld-0000-"  # With digits, so that it counts as new each time.


def digest(data: bytes) -> bytes:
    """The same on every Python, and with no module to load."""
    return (int.from_bytes(b"\1" + data + bytes(HASH_BYTES), "big") % PRIME).to_bytes(
        HASH_BYTES, "big"
    )


def read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def parse_variables(packed: bytes) -> Variables:
    pairs = (entry.partition(b"=") for entry in reversed(packed.split(b"\0")))
    return dict(reversed([(name, value) for name, equals, value in pairs if equals]))


def changes_between(before: Variables, after: Variables) -> Changes:
    changes: Changes = {name: value for name, value in after.items() if before.get(name) != value}
    return {**changes, **dict.fromkeys(before.keys() - after.keys())}


def apply_changes(changes: Changes, variables: Any) -> None:
    for name, value in changes.items():
        if value is None:
            variables.pop(name, None)
        else:
            variables[name] = value


def is_secret(name: bytes, value: bytes) -> bool:
    has_login = b"@" in value.partition(b"://")[2]
    return has_login or (name.upper().endswith(SECRET_WORDS) and len(value) >= SECRET_BYTES_MIN)


def move(value: Any, old: str, new: str) -> Any:
    """With one folder in place of another, in all of its texts."""
    if isinstance(value, str):
        return value.replace(old, new)
    if isinstance(value, bytes):
        return value.replace(os.fsencode(old), os.fsencode(new))
    if isinstance(value, dict):
        return {key: move(item, old, new) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(move(item, old, new) for item in value)
    return value


class Setup:
    """What the agent says in MUSTER_WARM, and the file that it names there."""

    KEEPER_FD, AGENT_FD, LISTENER_FD = 3, 4, 5  # An early interpreter's, as in keeper.h.

    def __init__(self, text: str) -> None:
        role, agent, fd, self.token, self.listener, modules, page = text.split(":")
        self.text, self.is_early, self.agent = text, role == "early", int(agent)
        self.path = f"/proc/{agent}/fd/{fd}"
        self.has_plan = fd != "-1"  # Not with --preload none.
        self.page = page and f"/proc/{agent}/fd/{page}"  # None with --python-hooks off.
        self.named = list(filter(None, modules.split(",")))  # By --preload.
        copy = os.environ.get("MUSTER_WORKING_DIR", "")
        self.copy = copy and os.path.realpath(copy)

    def open(self) -> Any:
        """For each use anew, so that a rank has no descriptor of ours."""
        if not os.readlink(self.path).startswith("/memfd:muster-plan"):
            raise FileNotFoundError(self.path)
        return open(self.path, "r+b", buffering=0)

    def read(self, part: int) -> bytes:
        with self.open() as file:
            length = int.from_bytes(os.pread(file.fileno(), 4, part), "little")
            return os.pread(file.fileno(), length, part + 4)

    def write(self, part: int, data: bytes) -> None:
        with self.open() as file:
            os.pwrite(file.fileno(), len(data).to_bytes(4, "little") + data, part)

    def variables(self, part: int) -> Variables:
        return parse_variables(self.read(part))

    def cpus(self, part: int) -> set[int]:
        """Those that the agent gives the rank, by the variables in that part."""
        listed = self.variables(part).get(CPUS)
        if not listed:
            return os.sched_getaffinity(self.agent)
        spans = (span.split(b"-") for span in listed.split(b","))
        return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}

    def withhold(self, changes: Changes) -> Changes:
        """A plan goes to other hosts, and the secrets in it stay on this one."""
        secrets = {PLACEHOLDER + n: v for n, v in changes.items() if v and is_secret(n, v)}
        if secrets:
            pairs = {**self.variables(SECRETS), **secrets}.items()
            self.write(SECRETS, b"\0".join(map(b"=".join, pairs))[: BUSY - SECRETS - 4])
        return {**changes, **{key[len(PLACEHOLDER) :]: key for key in secrets}}

    def with_secrets(self, changes: Changes) -> Changes:
        secrets = self.variables(SECRETS)
        return {name: value and secrets.get(value, value) for name, value in changes.items()}

    def read_plan(self) -> Plan | None:
        """None also while it is being written."""
        data = self.read(PLAN)
        if digest(data[HASH_BYTES:]) != data[:HASH_BYTES]:
            return None
        plan: Plan = marshal.loads(data[HASH_BYTES:].split(b"\0", 3)[3])
        if self.copy and plan.get("copy", "") not in ("", self.copy):
            plan = move(plan, plan["copy"], self.copy)
        return plan

    def write_plan(self, plan: Any, resident_bytes: int, library_path: bytes) -> bool:
        """The agent reads the first three fields. False if the plan is too large."""
        fields = b"%d" % resident_bytes, os.fsencode(plan["start"]["executable"]), library_path
        body = b"\0".join([*fields, marshal.dumps({**plan, "copy": self.copy})])
        fits = 4 + HASH_BYTES + len(body) <= AVOIDED
        if fits:
            self.write(PLAN, digest(body) + body)
        return fits

    def avoided(self) -> dict[str, str]:
        """Steps that proved unfit to be done early, with the reasons."""
        lines = self.read(AVOIDED).decode(errors="replace").splitlines()
        return dict(line.partition(" ")[::2] for line in lines)

    def avoid(self, name: str, reason: str) -> None:
        line = f"{name} {' '.join(reason.split())[:400]}\n".encode(errors="replace")
        self.write(AVOIDED, (line + self.read(AVOIDED))[: SECRETS - AVOIDED - 4])
