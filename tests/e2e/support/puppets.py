"""Drives tests/ranks/puppet.c, a rank that makes whichever libmuster call it is told to."""

import collections
import contextlib
import errno
import socket
import subprocess
import uuid
from pathlib import Path

from pool import MUSTER, PATIENCE

BUILD = Path(MUSTER).parents[1]
NO_RESET, PLANNED, URGENT = range(3)
ABORT, FINALIZE, HEALTH_CHECK = range(3)
FOR_EVER = -1

Reply = collections.namedtuple("Reply", "code text")
View = collections.namedtuple(
    "View", "generation rank world local_rank local_size node_rank nodes device rank_variable"
)


class Puppet:
    def __init__(self, connection):
        connection.settimeout(PATIENCE)
        self.connection, self.lines = connection, connection.makefile()
        self.unread = collections.defaultdict(collections.deque)
        self.pid, self.host = self.reply("hello")

    def start(self, *words):
        self.connection.sendall(" ".join(map(str, words)).encode() + b"\n")

    def reply(self, verb):
        while not self.unread[verb]:
            line = self.lines.readline()
            assert line, f"the rank ended before it answered {verb}"
            said, code, text = line.rstrip("\n").split(" ", 2)
            self.unread[said].append(Reply(int(code), text))
        return self.unread[verb].popleft()

    def ask(self, *words):
        self.start(*words)
        return self.reply(words[0])

    def do(self, *words):
        """A call that must succeed. Returns its result."""
        code, text = self.ask(*words)
        assert code >= 0, f"{words}: {errno.errorcode[-code]}: {text}"
        return code

    def joined(self):
        code, text = self.reply("join")
        assert code == 0, text
        self.view = View(*map(int, text.split()))
        return self.view

    def await_reset(self):
        assert self.do("readable", FOR_EVER) == 1
        return self.do("poll")

    def hooks_run(self):
        """Those heard of so far, as (name, generation, rank, world, cause)."""
        ran = [reply.text.split(" ", 4) for reply in self.unread.pop("ran", [])]
        return [(name, *map(int, numbers), cause) for name, *numbers, cause in ran]


def join(*puppets):
    for puppet in puppets:
        puppet.start("join")
    return [puppet.joined() for puppet in puppets]


class Theatre:
    def __init__(self, pool):
        self.pool, self.puppets = pool, []
        name = f"puppets-{uuid.uuid4().hex}"
        self.command = [BUILD / "tests/ranks/puppet", name]
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.settimeout(PATIENCE)
        self.listener.bind("\0" + name)
        self.listener.listen()

    def next_process(self):
        self.puppets.append(Puppet(self.listener.accept()[0]))
        return self.puppets[-1]

    def next_rank(self):
        puppet = self.next_process()
        puppet.do("open")
        return puppet

    @contextlib.contextmanager
    def loose_process(self, variables):
        """One that no agent has started."""
        with subprocess.Popen(self.command, env={**self.pool.env, **variables}) as process:
            try:
                yield self.next_process()
            finally:
                process.kill()

    def stage(self, size, flags=""):
        """Runs a job on hosts a, b and so on. Returns it, and then its ranks in order."""
        self.pool.add("abcdef"[:size])
        job = self.pool.submit(flags if "--min" in flags else f"--min {size} {flags}", self.command)
        puppets = [self.next_rank() for _ in range(size)]
        join(*puppets)
        return job, *sorted(puppets, key=lambda puppet: puppet.view.rank)

    def close(self):
        for puppet in self.puppets:
            puppet.lines.close()
            puppet.connection.close()
        self.listener.close()
