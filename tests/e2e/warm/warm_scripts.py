"""Awkward jobs. Each script imports `heavy` somewhere, and may leave what it saw in `seen`."""

from dataclasses import dataclass, field

LOOK = 'exec(compile(open(VIEW).read(), "view", "exec"))\n'


@dataclass
class Case:
    script: str = "import heavy"
    installed: dict[str, str] = field(default_factory=dict)
    own: dict[str, str] = field(default_factory=dict)
    command: str = "python train.py"  # In the shell's syntax, but run without one.
    flags: str = ""
    # Between the two generations. A name that begins with "lib/" is of an installed file.
    edits: dict[str, str] = field(default_factory=dict)
    says: str = ""  # Why something is not imported early.
    is_warm: bool = True  # Whether `heavy` is.


def cold(says, *args, **kwargs):
    return Case(*args, **kwargs, says=says, is_warm=False)


def reader(name):
    return {"lib.py": f"import os\nvalue = os.environ.get({name!r})"}


READS = "import heavy, lib\nseen = lib.value"
SLOW = "import time; time.sleep(0.3)\n"
ENTRY = """#!PYTHON
import sys
from tool.cli import main
if __name__ == "__main__":
    sys.exit(main())
"""
LAZY = "def use():\n    import inner\n    return inner.value\n"
COPIES_SCALE = "import heavy\nfrom lib import scale as value"
IF_RESUMED = "if os.environ['MUSTER_GENERATION'] == '1':"

COMMANDS = {
    "a script": Case(command="python train.py --lr 0.1 'two words' ''"),
    "a module": Case(command="python -m train x"),
    "a package": Case(
        own={"pkg/__init__.py": "import json", "pkg/__main__.py": "import heavy\n" + LOOK},
        command="python -m pkg",
    ),
    "a command": Case(command="python -c \"import heavy; exec(open('train.py').read())\""),
    "an executable script": Case(
        own={"go.py": "#!PYTHON\nimport heavy\n" + LOOK}, command="./go.py"
    ),
    "an entry point": Case(
        installed={"tool/__init__.py": "", "tool/cli.py": "import heavy\nprint('own')\n" + LOOK},
        own={"bin/tool": ENTRY},
        command="bin/tool fit",
    ),
    "Python's flags": Case(command="python -B -O -u -X utf8 -W once train.py"),
    "a deaf Python": cold("-E, -I or -S", command="python -I train.py"),
    "a wrapper that execs": Case(
        READS,
        reader("FROM_WRAPPER"),
        {"run.sh": "#!/bin/sh\necho wrapped\nexport FROM_WRAPPER=$RANK\nexec python train.py"},
        "./run.sh",
    ),
    "a wrapper that waits": Case(
        command="bash -c 'cd ..; python job/train.py; echo status $?; "
        "exit $((1 - MUSTER_GENERATION))'"
    ),
    "a pipe": Case(command="bash -c 'set -o pipefail; python train.py 2>&1 | tee log'"),
    "files for streams": Case(command="sh -c 'python train.py >log 2>&1 <train.py 7>lock'"),
    "a wrapper's settings": Case(
        command='bash -c \'ulimit -n 500; umask 027; trap "" HUP; '
        "nice -n 3 taskset -c 0 python train.py'"
    ),
    "two Pythons": Case(command="sh -c 'python -u -c \"import heavy\" && python -u train.py'"),
    "a longer PYTHONPATH": Case(command="sh -c 'PYTHONPATH=$PYTHONPATH:/opt python train.py'"),
    "a PYTHONPATH joined with care": Case(
        command="sh -c 'PYTHONPATH=/opt${PYTHONPATH:+:$PYTHONPATH} python train.py'"
    ),
    "the job's own PYTHONPATH": Case(flags="--env PYTHONPATH=/opt:/srv"),
    "an empty PYTHONPATH": Case(flags="--env PYTHONPATH="),
    "a default for PYTHONPATH": cold(
        "whether PYTHONPATH is set",
        own={"env.sh": "export PYTHONPATH=${PYTHONPATH:-/opt}"},
        command="sh -c '. ./env.sh; python train.py'",
    ),
    "a default in a file beside the wrapper": cold(
        "whether PYTHONPATH is set",
        own={
            "in/env.sh": "export PYTHONPATH=${PYTHONPATH:-/opt}",
            "in/run.sh": 'source "$(dirname "$0")/env.sh"\npython train.py',
        },
        command="bash in/run.sh",
    ),
    "a file that cannot be found": cold(
        "sources a file",
        own={"paths": "export PYTHONPATH=${PYTHONPATH:-/opt}"},
        command="bash -c 'F=paths; source $F; python train.py'",
    ),
    "a careful wrapper": Case(
        own={
            "run.sh": "# The source of truth. Run PYTHONPATH=x . $HERE\nset -eu\n"
            "source $PWD/../venv/bin/activate\n"
            "[ -e x ] || ls . >/dev/null; PYTHONPATH=/opt:${PYTHONPATH:-} python train.py"
        },
        command="bash run.sh",
    ),
    "make": Case(own={"Makefile": "go:\n\t@python train.py"}, command="make --no-print-directory"),
    "a default in a Makefile": cold(
        "whether PYTHONPATH is set",
        own={"Makefile": "export PYTHONPATH ?= /opt\ngo:\n\t@python train.py"},
        command="make --no-print-directory",
    ),
    "a new name for each run": Case(
        command="sh -c 'RUN_NAME=run-1000$MUSTER_GENERATION python train.py'"
    ),
    "a new name that an import reads": cold(
        "lib read RUN_NAME",
        READS,
        reader("RUN_NAME"),
        command="sh -c 'RUN_NAME=run-1000$MUSTER_GENERATION python train.py'",
    ),
    "a new value for C code": cold(
        "GLIBC_TUNABLES", command="sh -c 'GLIBC_TUNABLES=x=1000$MUSTER_GENERATION python train.py'"
    ),
    "a secret that an import reads": Case(
        READS, reader("HF_TOKEN"), command="sh -c 'HF_TOKEN=0123456789 python train.py'"
    ),
    "a folder that the wrapper removes": cold(
        "cache has changed",
        "import heavy, lib, os\nseen = os.listdir('cache')",
        {"lib.py": "import os\nos.makedirs('cache', exist_ok=True)"},
        command="sh -c 'rm -rf cache; python train.py'",
    ),
    "a module that is named like one of the hook's": Case(
        own={"site/opcode.py": "print('mine')"}, flags="--env PYTHONPATH=site"
    ),
    "another PYTHONPATH": cold(
        "replaces PYTHONPATH", command="env PYTHONPATH=/opt python train.py"
    ),
    "a wrapper's changing variable": cold(
        "ATTEMPT is not what it was", command="sh -c 'ATTEMPT=$MUSTER_GENERATION python train.py'"
    ),
    "changing arguments": cold(
        "its arguments", command="sh -c 'python train.py $MUSTER_GENERATION'"
    ),
    "the installation's sitecustomize": Case(
        "import sys\nsys.path.append('more')\n" + READS,
        own={
            "site-packages/sitecustomize.py": "import os, sys\nprint('customized')\n"
            "os.environ['MODE'] = 'a'\nsys.path.remove(os.path.dirname(__file__))"
        },
        installed=reader("MODE"),
        flags="--env PYTHONPATH=site-packages",
    ),
    "the user's sitecustomize": cold(
        "sitecustomize.py would have to run early",
        own={"site/sitecustomize.py": "print('customized')"},
        flags="--env PYTHONPATH=site",
    ),
}

HEADERS = {
    "a variable set before": Case("import os\nos.environ['MODE'] = 'a'\n" + READS, reader("MODE")),
    "a variable set after": Case(
        "import os\n" + READS + "\nos.environ['MODE'] = 'a'", reader("MODE")
    ),
    "both on one line": Case(
        "import heavy; import os; os.environ['MODE'] = 'a'; import lib; seen = lib.value",
        reader("MODE"),
    ),
    "a variable that the script computes": cold(
        "MODE is not what it was when heavy",
        "import os\nos.environ['MODE'] = os.environ['MUSTER_GENERATION']\n" + READS,
        reader("MODE"),
    ),
    "a variable that an import sets": Case(
        "import os, heavy\nbefore = os.getenv('SET')\nimport lib\nseen = before, os.getenv('SET')",
        {"lib.py": "import os\nos.environ['SET'] = '1'"},
    ),
    "RANK": Case(READS, reader("RANK")),
    "the generation": Case(READS, reader("TORCHELASTIC_RESTART_COUNT")),
    "the port": Case(
        "import os, heavy, lib\nseen = lib.value == os.environ['MASTER_PORT']",
        {"lib.py": SLOW + reader("MASTER_PORT")["lib.py"]},
        says="lib and what follows it are not imported early, because it reads MASTER_PORT",
    ),
    "a copy of the environment": Case(
        "import os, heavy, lib\nseen = lib.value == os.environ",
        {"lib.py": SLOW + "import os\nvalue = dict(os.environ)"},
        says="it reads MASTER_PORT",
    ),
    "a path set before": Case(
        "import sys\nsys.path.insert(0, 'other/site-packages')\n" + READS,
        {"lib.py": "value = 'installed'"},
        {"other/site-packages/lib.py": "value = 'other'"},
    ),
    "a path that an import adds": Case(
        installed={"lib.py": "import sys\nsys.path.append('/opt')\nvalue = 1"}, script=READS
    ),
    "output in order": Case(
        "print('one')\nimport heavy, lib\nprint('three')\nimport second",
        {"lib.py": "print('two')", "second.py": "import os\nos.write(1, b'four\\n')"},
    ),
    "a stream that an import keeps": Case(
        "import heavy, lib\nlib.log.warning('logged')\nlib.os.write(lib.copy, b'copied\\n')\n"
        "lib.os.close(lib.copy)",
        {
            "lib.py": "import logging, os\nlogging.basicConfig()\n"
            "log, copy = logging.root, os.dup(2)"
        },
    ),
    "warnings": Case(
        "import warnings, heavy\nwarnings.filterwarnings('ignore', 'hidden')\nimport lib",
        {
            "lib.py": "import warnings as w\nw.warn('hidden')\nw.warn('shown')\n"
            "w.warn('yours', DeprecationWarning, 2)\nw.filterwarnings('ignore', 'later')"
        },
    ),
    "the user's modules": Case(
        "import os, settings, model\nseen = model.lib.value, settings.at == os.getpid()",
        reader("MODE"),
        {
            "settings.py": "import os\nos.environ.setdefault('MODE', 'a')\nat = os.getpid()\n"
            "print('set')",
            "model.py": "import logging\nlog = logging.getLogger(__name__)\nimport heavy, lib",
        },
    ),
    "imports in main": Case(
        "import argparse, os\ndef main():\n    global seen\n"
        "    parser = argparse.ArgumentParser()\n"
        "    parser.add_argument('mode')\n    os.environ['MODE'] = parser.parse_args().mode\n"
        "    import heavy, lib\n    seen = lib.value\nif __name__ == '__main__':\n    main()",
        reader("MODE"),
        command="python train.py a",
    ),
    "an import that may fail": Case(
        "try:\n    import missing\nexcept ImportError:\n    import heavy\ntry:\n    import lib\n"
        "except ImportError as e:\n    seen = str(e)",
        {"lib.py": "import json, absent"},
    ),
    "a traceback through the header": Case(
        "import heavy, traceback\ntry:\n    import broken\nexcept ValueError:\n"
        "    traceback.print_exc()",
        own={"broken.py": "import json\nraise ValueError('mine')"},
    ),
    "a configuration": Case(
        "from config import settings\nimport heavy\nseen = settings",
        own={
            "config.py": "import dataclasses, json, math\n@dataclasses.dataclass\nclass Config:\n"
            "    rate: float\n    def __post_init__(self):\n"
            "        self.root = math.sqrt(self.rate)\n"
            "settings = Config(**json.load(open('config.json')))",
            "config.json": '{"rate": 4}',
        },
    ),
    "the user's function with a plain name": cold(
        "line 3 of utils.py",
        "from utils import parse_args\nparse_args()\n" + READS,
        {"lib.py": "import random\nvalue = random.random()"},
        {"utils.py": "import random\ndef parse_args():\n    random.seed(1)"},
    ),
    "a folder that can be made only once": cold(
        "line 3 of train.py",
        "import os\nos.environ['RUN'] = os.environ['MUSTER_GENERATION']\n"
        "os.mkdir(os.environ['RUN'])\nimport heavy",
    ),
    "work before an import": cold(
        "heavy is not imported early, because it comes after line 2 of train.py",
        "import random\nrandom.seed(1)\n" + READS,
        {"lib.py": "import random\nvalue = random.random()"},
    ),
    "a patch before an import": cold(
        "line 2 of train.py",
        "import json\njson.dumps = repr\n" + READS,
        {"lib.py": "from json import dumps as value"},
    ),
    "a look at sys.modules": cold(
        "line 2 of", "import sys\nseen = 'heavy' in sys.modules\nimport heavy"
    ),
    "an import for one generation": Case(
        "import os, heavy\nif os.environ['MUSTER_GENERATION'] == '0':\n    import lib",
        {"lib.py": SLOW + "print('first')"},
        says="lib is not imported early",
    ),
}

IMPORTS = {
    "threads and handlers": Case(
        installed={
            "lib.py": "import signal, threading, time\n"
            "value = signal.signal(signal.SIGUSR2, print)\n"
            "threading.Thread(target=time.sleep, args=[600], name='poller', daemon=True).start()"
        },
        script=READS,
    ),
    "a seed that an import chose": Case(
        "import heavy, lib, random\nseen = random.random()",
        {"lib.py": "import random\nrandom.seed(1)"},
    ),
    "an exit handler": Case(
        installed={"lib.py": "import atexit\nvalue = atexit.register(print, 'bye')"}, script=READS
    ),
    "a library's late import": Case(
        "import lib\nopen('work', 'w').close()\nseen = lib.use()",
        {"lib.py": LAZY, "inner.py": "import heavy\nvalue = 1"},
    ),
    "a late import of standard modules that an early interpreter needs for itself": Case(
        "import lib\nopen('work', 'w').close()\nseen = lib.use()",
        {"lib.py": LAZY, "inner.py": "import ast, atexit, heavy\nvalue = 1"},
    ),
    "a late import after a patch": cold(
        "it depends on what the script has done by then",
        "import json, lib\njson.loads = len\nseen = lib.use().__name__",
        {"lib.py": LAZY, "inner.py": "import heavy\nfrom json import loads as value"},
    ),
    "a late import after a setting": cold(
        "it depends on what the script has done by then",
        "import lib\nlib.scale = (0.5, 123456)\nseen = lib.use()",
        {"lib.py": LAZY + "scale = (1.0, 100000)", "inner.py": COPIES_SCALE},
    ),
    "a setting that only a resumed run has": cold(
        "inner is imported again, because lib.scale has changed",
        f"import os, lib\n{IF_RESUMED} lib.scale = 2\nseen = lib.use()",
        {"lib.py": LAZY + "scale = 1", "inner.py": COPIES_SCALE},
    ),
    "a variable that only a resumed run has": cold(
        "lib.inner is imported again, because MODE has changed",
        f"import os, lib\nopen('work', 'w').close()\n{IF_RESUMED} os.environ['MODE'] = 'a'\n"
        "seen = lib.use()",
        {
            "lib/__init__.py": "def use():\n    from lib import inner\n    return inner.value",
            "lib/inner.py": "import heavy, os\nvalue = os.getenv('MODE')",
        },
    ),
    "a late import with a random name and a variable": Case(
        "import os, lib\nopen('work', 'w').close()\n"
        "seen = os.getenv('SET'), lib.use(), os.getenv('SET')",
        {
            "lib.py": LAZY,
            "inner.py": "import heavy, os\nvalue = os.environ['SET'] = '1'\n"
            "key = 'key_' + os.urandom(16).hex()",
        },
    ),
    "a late import that writes a module into a temporary folder": Case(
        "import lib, tempfile\nopen('work', 'w').close()\nseen = lib.use()",
        {
            "lib.py": LAZY,
            # The folder's removal would import gc, at an exit that the next rank may not hear of.
            "inner.py": "import gc, heavy, sys, tempfile\nfolder = tempfile.TemporaryDirectory()\n"
            "sys.path.append(folder.name)\n"
            "with open(folder.name + '/made.py', 'w') as file: file.write('def one(): return 1')\n"
            "from made import one\nsys.path.remove(folder.name)\nvalue = one()",
        },
    ),
    "a late import that draws": cold(
        "it draws from Python's generator",
        "import random, lib\nrandom.seed(1)\nlib.use()\nseen = random.random()",
        {"lib.py": LAZY, "inner.py": "import heavy, random\nvalue = random.random()"},
    ),
    "a late import that prints": cold(
        "it prints",
        "import lib\nopen('work', 'w').close()\nprint('one')\nlib.use()",
        {"lib.py": LAZY, "inner.py": "import heavy\nvalue = print('two')"},
    ),
    "a late import of a late variable": cold(
        "it reads MODE",
        "import os, lib\nopen('work', 'w').close()\n"
        "os.environ['MODE'] = os.environ['MUSTER_GENERATION']\nseen = lib.use()",
        {"lib.py": LAZY, "inner.py": "import heavy, os\nvalue = os.environ['MODE']"},
    ),
    "an import that overwrites a file": Case(
        "import heavy, lib\nseen = open('count').read()",
        {"lib.py": SLOW + "with open('count', 'a') as file:\n    file.write('x')"},
        says="it changes",
    ),
    "an import of the user's plug-in": Case(
        "import heavy, lib",
        {"lib.py": SLOW + "import plugin"},
        {"plugin.py": "print('plugged')"},
        says="plugin.py, which is not installed",
    ),
    "an import that leaves a process": Case(
        "import heavy, lib\nlib.child.kill()\nlib.child.wait()",
        {"lib.py": SLOW + "import subprocess\nchild = subprocess.Popen(['sleep', '600'])"},
        says="it leaves a process running",
    ),
    "an import that listens": Case(
        "import heavy, lib",
        {"lib.py": SLOW + "import socket\nserver = socket.create_server(('127.0.0.1', 0))"},
        says="it leaves a network socket open",
    ),
    "an edited script": cold(
        "train.py has changed", edits={"train.py": "import heavy\nseen = 2\n" + LOOK}
    ),
    "an edited module behind the header": Case(
        "import heavy, model\nseen = model.value",
        own={"model.py": "value = 1"},
        edits={"model.py": "value = 22"},
    ),
    "an upgraded library": cold(
        "lib.py has changed", READS, {"lib.py": "value = 1"}, edits={"lib/lib.py": "value = 22"}
    ),
    "a new optional library": cold(
        "extra.py has changed",
        READS,
        {"lib.py": "try:\n    from extra import value\nexcept ImportError:\n    value = None"},
        edits={"lib/extra.py": "value = 2"},
    ),
    "a new module that hides a library": cold(
        "lib.py has changed", READS, {"lib.py": "value = 1"}, edits={"lib.py": "value = 2"}
    ),
    "an edited file that an import reads": cold(
        "config has changed",
        READS,
        {"lib.py": "value = open('config').read()"},
        {"config": "1"},
        edits={"config": "22"},
    ),
}
