"""A warm rank sees and prints what a cold one does, and so does one that records its imports."""

import json
import re
import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import warm_scripts
from pool import until
from warm_support import UNPRIVILEGED, Installation, await_successors, write_files

HERE = Path(__file__).parent
AT_ONCE = 12


class Trial:
    def __init__(self, pool, agent, folder, case):
        self.pool, self.agent, self.case = pool, agent, case
        self.folder, self.views = folder / "job", folder / "views"
        self.installation = Installation(folder / "venv")

    def write(self, files):
        def filled(text):
            text = text.replace("#!PYTHON", f"#!{self.installation.python}")
            return text.replace("open(VIEW)", f"open({str(HERE / 'warm_view.py')!r})")

        for name, text in files.items():
            folder = self.installation.packages if name.startswith("lib/") else self.folder
            write_files(folder, {name.removeprefix("lib/"): filled(text)})

    def run(self, flags):
        """Each generation's view, the output, and whether the second had imported early."""
        case = self.case
        for folder in self.folder, self.views:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        for name in case.edits:
            (self.installation.packages / name.removeprefix("lib/")).unlink(missing_ok=True)
        self.write({"train.py": f"{case.script}\n{warm_scripts.LOOK}", **case.own})
        self.write({f"lib/{name}": text for name, text in case.installed.items()})
        path = f"{Path(self.installation.python).parent}:/usr/bin:/bin"
        job = self.pool.submit(
            f"--min 1 --backoff 0 --blacklist-after 0 --env VIEWS={self.views} --env PATH={path} "
            f"{case.flags} {flags}",
            shlex.split(case.command),
            cwd=self.folder,
        )
        until((self.views / "0").exists, job.logs)
        if not flags:
            await_successors(self.agent, job)
        self.write(case.edits)
        failed_at = time.monotonic()
        (self.views / "go").touch()
        assert job.wait() == 0, job.logs()
        first, _ = json.loads((self.views / "0").read_text())
        second, imported_at = json.loads((self.views / "1").read_text())
        return [first, second], job.logs(), imported_at < failed_at


def ranks_own(log):
    return [line for line in log.splitlines() if re.match(r"\[a rank 0\] (?!\[muster)", line)]


def contrast(one, other):
    if not isinstance(one, list):
        return one, other
    return [x for x in one if x not in other], [x for x in other if x not in one]


def differences(trial):
    cold_views, cold_log, cold_was_early = trial.run("--preload none")
    views, log, was_early = trial.run("")
    for generation, (cold, view) in enumerate(zip(cold_views, views, strict=True)):
        for name in cold:
            if cold[name] != view[name]:
                yield f"{name} in generation {generation}: {contrast(cold[name], view[name])}"
    if ranks_own(cold_log) != ranks_own(log):
        yield f"its output:\n{cold_log}\n{log}"
    if cold_was_early or was_early != trial.case.is_warm:
        yield f"it was {'warm' if was_early else 'cold'}:\n{log}"
    remarks = re.findall(r"\[muster: (.*)\]", log)
    if not (any(trial.case.says in each for each in remarks) if trial.case.says else not remarks):
        yield f"it said {remarks}"


@pytest.mark.slow
@pytest.mark.parametrize("group", ["COMMANDS", "HEADERS", "IMPORTS"])
def test_awkward_scripts(pool, group):
    cases = getattr(warm_scripts, group)
    pool.env.pop("PYTHONPATH", None)
    agent = pool.agent("a", slots=AT_ONCE, prefix=UNPRIVILEGED)

    def compare(number, name):
        return list(differences(Trial(pool, agent, pool.dir / str(number), cases[name])))

    with ThreadPoolExecutor(AT_ONCE) as threads:
        found = dict(zip(cases, threads.map(compare, range(len(cases)), cases), strict=True))
    faults = [f"{name}: {each}" for name in found for each in found[name]]
    assert not faults, "\n".join(faults)
