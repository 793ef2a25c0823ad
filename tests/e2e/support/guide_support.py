"""Types the commands of docs/guides/ into one shell, as a reader does."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import psutil
from hosts_support import free_port
from pool import MUSTER, PATIENCE, ROOT, until


def commands_of(guide):
    text = (ROOT / f"docs/guides/{guide}.md").read_text()
    return re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


class Reader:
    """A shell in the pool's folder and environment. It ends at the first command that fails."""

    def __init__(self, pool, patience):
        self.pool, self.patience = pool, patience
        self.blocks, self.typed, self.seen = [], 0, 0
        # The only change to the commands: someone's real job may have the usual port.
        self.endpoint = f"127.0.0.1:{free_port()}"
        for name in "examples", "README.md":
            (pool.dir / name).symlink_to(ROOT / name)
        path = f"{Path(MUSTER).parent}:{os.environ['PATH']}"
        env = {"PATH": path, "MUSTER_LISTEN": "127.0.0.1:0", "TMPDIR": str(pool.dir)}
        self.log = pool.dir / "shell.log"
        with self.log.open("ab") as file:
            self.shell = subprocess.Popen(
                ["bash", "-e"],
                env={**pool.env, **env},
                cwd=pool.dir,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                text=True,
            )
        # The last first, so that agents have a coordinator to tell.
        self.type("trap 'set +e; for p in $(jobs -p | tac); do kill $p; wait $p; done' EXIT")

    def output(self):
        """Since the last block was typed."""
        return self.log.read_bytes()[self.seen :].decode(errors="replace")

    def sees(self, pattern):
        def find():
            assert self.shell.poll() is None, "a command has failed"
            return re.search(pattern, self.output(), re.MULTILINE)

        return until(find, f"no {pattern!r}", self.patience)

    def type(self, commands):
        self.typed += 1
        self.seen = self.log.stat().st_size
        self.shell.stdin.write(f"{{\n{commands}\n}} </dev/null; echo [block {self.typed} done]\n")
        self.shell.stdin.flush()
        self.sees(rf"\[block {self.typed} done\]")
        return self.output()

    def goes_on(self):
        """Types the guide's next block, and returns what it printed."""
        return self.type(self.blocks.pop(0).replace("127.0.0.1:29400", self.endpoint))

    def starts_pool(self):
        """The first two steps of the pool's guide, which other guides begin with."""
        self.goes_on()
        address = self.pool.env["MUSTER_COORDINATOR"] = self.sees(r"listening on (\S+)\n")[1]
        self.type(f"export MUSTER_COORDINATOR={address}")
        self.goes_on()
        for name in "ab":
            self.pool.host_becomes(name, "ready")

    def close(self):
        """The shell's exit stops what it has left in the background, and waits for that."""
        with contextlib.suppress(BrokenPipeError):
            self.shell.stdin.close()
        try:
            self.shell.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            for process in psutil.Process(self.shell.pid).children():
                process.kill()
            self.shell.kill()
            raise
        finally:
            print(self.log.read_text(errors="replace")[-8000:])


@contextlib.contextmanager
def following(pool, guide, on_pool=False, patience=PATIENCE):
    """Fails unless the test has typed every block of the guide."""
    with contextlib.closing(Reader(pool, patience)) as reader:
        if on_pool:
            reader.blocks = commands_of("pool")
            reader.starts_pool()
        reader.blocks = commands_of(guide)
        yield reader
        assert not reader.blocks
