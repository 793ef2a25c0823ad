"""Which files of a --working-dir arrive, and in what form."""

import os
import random
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from code_support import files_in
from pool import until
from warm_support import UNPRIVILEGED, write_files

PATTERNS = (
    "\ufeff*.log\r\n!keep.log\r\n# a\r\n\\#b\n/top\nbuild/\ndoc/*.txt\n**/deep/x\nout/**\n!out/in\n"
    "a/**/z\ntrail  \nspace\\ \n\\!bang\n[0-9]?.bin\nné e\ncut/\n!cut/never\n\n/\n!\nlast\r"
)
NAMES = (
    "x.log|keep.log|sub/keep.log|sub/y.log|# a|#b|top|sub/top|build/f|sub/build|doc/a.txt|"
    "doc/in/a.txt|sub/doc/a.txt|deep/x|sub/deep/x|out/f|out/in|a/z|a/b/c/z|a/zz|trail|space |space|"
    "!bang|1a.bin|aa.bin|né e|cut/never|last|sub/own|own|sub/more/own|private"
)


def arrivals(pool, folder, *flags):
    """Returns a copy of what a rank finds, and what the command has said."""
    seen = pool.dir / "seen"
    shutil.rmtree(seen, ignore_errors=True)
    result = pool.muster("run", "--min", 1, "--working-dir", folder, *flags, "cp", "-a", ".", seen)
    assert result.returncode == 0, result.stderr
    return seen, result.stderr


def refusal(pool, folder, *command, prefix=()):
    words = "submit", "--min", 1, "--working-dir", folder, *(command or ["true"])
    process = pool.spawn(*words, prefix=prefix)
    assert process.wait() == 1
    return process.output()


def git(folder, *words):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *words], cwd=folder, env=env, text=True)


def kept_by_git(folder):
    return sorted(git(folder, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])


def test_it_ignores_what_git_does(pool):
    folder = pool.dir / "repository"
    write_files(folder, dict.fromkeys(NAMES.split("|"), ""))
    git(folder, "init", "-q", "--template=")
    write_files(folder, {"sub/.gitignore": "!y.log\n/own\n", ".git/info/exclude": "private\n"})
    (folder / ".gitignore").write_bytes(PATTERNS.encode())
    for shipped in folder, folder / "sub":
        assert files_in(arrivals(pool, shipped)[0]) == kept_by_git(shipped)
    assert {"keep.log", "sub/y.log", "out/in"} < set(kept_by_git(folder))
    # A folder that is ignored as a whole was still asked for.
    assert files_in(arrivals(pool, folder / "out/../build")[0]) == ["f"]

    write_files(folder, {".musterignore": "!own\n!x.log\naa.bin\n"})
    expected = {*kept_by_git(folder), "sub/own", "x.log"} - {"aa.bin"}
    assert files_in(arrivals(pool, folder)[0]) == sorted(expected)


def test_random_patterns_mean_what_they_do_to_git(pool):
    chance = random.Random(1)
    parts = ["a", "b", "ab", "*", "a*", "?", "**", "**", "[!a]", "*b"]

    def pattern():
        middle = "/".join(chance.choices(parts, k=chance.randint(1, 3)))
        return chance.choice(["", "", "/", "!", "!/"]) + middle + chance.choice(["", "", "/"])

    folder = pool.dir / "repository"
    for case in range(60):
        files = dict.fromkeys(["b", "a/a", "a/b/a", "a/b/ab/b", "a/ab", "ab/b", "ab/a/b"], "")
        for name in ".gitignore", "a/.gitignore":
            files[name] = "\n".join(pattern() for _ in range(chance.randint(1, 3)))
        write_files(folder / str(case), files)
    git(folder, "init", "-q")
    assert files_in(arrivals(pool, folder)[0]) == kept_by_git(folder)


def test_odd_files_arrive_as_they_are(pool):
    folder = pool.dir / "my prôject"
    long = "/".join(["d" * 200] * 3)
    names = ["line\nbreak", "-é 世", os.fsdecode(b"latin\xe9"), "back\\slash", long, "sub/data"]
    write_files(folder, {**{name: ascii(name) for name in names}, "tool": "#!/bin/sh\n"})
    write_files(folder, {"__pycache__/a.pyc": "", "sub/.git": "gitdir: elsewhere"})
    (folder / "empty").mkdir()
    os.mkfifo(folder / "pipe")
    links = {
        "sub/near": ("../tool", "../tool"),
        "sub/absolute": (folder / "tool", "../tool"),
        "round": (f"../{folder.name}/sub", "sub"),
        "broken": ("nothing", "nothing"),
        "data": ("/mnt/data", "/mnt/data"),
        "beside": ("../other", str(pool.dir / "other")),
    }
    for name, (target, _) in links.items():
        (folder / name).symlink_to(target)
    seen, said = arrivals(pool, folder)
    assert all((seen / name).read_text() == ascii(name) for name in names)
    assert {name: os.readlink(seen / name) for name in links} == {
        name: target for name, (_, target) in links.items()
    }
    assert [bool((seen / n).stat().st_mode & stat.S_IXUSR) for n in ("tool", long)] == [True, False]
    assert (seen / "empty").is_dir()
    assert not any((seen / name).exists() for name in ("pipe", "__pycache__", "sub/.git"))
    assert "pipe is not shipped" in said
    assert "beside, like 1 more, is a link that leads out" in said


def test_an_empty_folder_will_do(pool):
    (pool.dir / "empty").mkdir()
    seen, said = arrivals(pool, "empty")
    assert files_in(seen) == []
    assert "stays on each host" in said


def test_too_much_is_refused_at_once_and_the_largest_files_are_named(pool):
    write_files(pool.dir / "big", {"small": "x", "data/a.bin": "", "model.pt": ""})
    os.truncate(pool.dir / "big/data/a.bin", 200 << 20)
    os.truncate(pool.dir / "big/model.pt", 1 << 40)
    said = refusal(pool, "big")
    assert re.search(r"limit of 512MiB. The largest: model.pt \(.*\), data/a.bin \(200MiB\)", said)
    assert ".musterignore" in said


def test_mistakes_are_refused_with_a_remedy(pool):
    write_files(pool.dir, {"p/train.py": "", "p/.gitignore": "train.py\n.env\nb/", "p/.env": ""})
    write_files(pool.dir, {"p/b/f": "", "outside.py": "", "q/secret": ""})
    assert "cannot ship missing: No such file" in refusal(pool, "missing")
    assert "Not a directory" in refusal(pool, "outside.py")
    assert "needs train.py, which is ignored; add it" in refusal(pool, "p", "python", "train.py")
    assert "is outside the folder" in refusal(pool, "p", "python", "../outside.py")
    assert "--chdir names b, which is missing or" in refusal(pool, "p", "--chdir", "p/b", "true")
    words = (
        "run",
        "--working-dir",
        "p",
        "true",
        "b",
        ".",
        "--secrets=.env",
        pool.dir / "p/.gitignore",
    )
    said = pool.muster(words[0], f"--env=PYTHONPATH=/usr:{pool.dir}/p/", *words[1:]).stderr
    assert said.count("in PYTHONPATH is not the shipped copy") == 1
    assert re.findall(r"(\S+) is not shipped, since it is ignored", said) == ["b", ".env"]
    assert ".gitignore is not the shipped copy" in said
    (pool.dir / "q/secret").chmod(0)
    assert re.search(
        "cannot read .*secret: .*musterignore", refusal(pool, "q", prefix=UNPRIVILEGED)
    )


@pytest.mark.long
def test_a_file_that_keeps_changing_is_refused(pool):
    write_files(pool.dir, {"p/busy": ""})
    busy = Path(pool.dir, "p/busy")
    os.truncate(busy, 200 << 20)
    process = pool.spawn("submit", "--min", 1, "--working-dir", "p", "true")
    until(lambda: [busy.touch(), process.popen.poll()][1])
    assert "busy changes while it is read" in process.output()
