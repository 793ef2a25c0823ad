"""A throw-away copy of this machine: an overlay of its root, in a mount namespace of its own."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from pool import ROOT

NOBODY = 65534
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# It holds the namespace until its input ends. The checkout is out of reach in there.
HOLDER = """
set -e
mount -t tmpfs scratch "$1"
cd "$1"
mkdir upper work root
mount -t overlay root -o lowerdir=/,upperdir=upper,workdir=work root
for folder in dev proc sys; do mount --rbind /$folder root/$folder; done
for folder in "$2" /run /tmp; do mkdir -p "root$folder"; mount -t tmpfs empty "root$folder"; done
mkdir -p "root$3"
mount --bind "$3" "root$3"
exec chroot root sh -c 'echo ready; read -r _'
"""


class Machine:
    """`home` belongs to an ordinary user, and has the same path inside and outside."""

    def __init__(self, folder):
        self.home, scratch = folder / "home", folder / "scratch"
        for made in self.home, scratch:
            made.mkdir()
        os.chown(self.home, NOBODY, NOBODY)
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", HOLDER, "sh", scratch, ROOT, self.home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            umask=0o022,
        )
        assert self.holder.stdout.readline() == "ready\n", "cannot make an overlay of /"
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.home), "LANG": "C.UTF-8"}
        self.as_root = ["nsenter", f"--target={self.holder.pid}", "--mount", "--root", "--wd"]
        self.as_user = [
            *self.as_root,
            *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
            *("env", "--chdir", str(self.home)),
        ]

    def path(self, inside):
        return Path(f"/proc/{self.holder.pid}/root") / str(inside).lstrip("/")

    def _run(self, argv, env):
        result = subprocess.run(argv, env={**self.env, **env}, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def root(self, *words, **env):
        return self._run([*self.as_root, *words], env)

    def user(self, *words, **env):
        return self._run([*self.as_user, *words], env)

    def bring(self, source):
        """Copies a file or a folder into `home`."""
        copy = shutil.copytree if Path(source).is_dir() else shutil.copy
        return copy(source, self.home / Path(source).name)

    def user_command(self, program):
        """An executable outside, which becomes that program inside, run by the ordinary user."""
        script = self.home.parent / "command"
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*self.as_user, str(program)])} "$@"\n')
        script.chmod(0o755)
        return str(script)

    def close(self):
        self.holder.communicate()
