import os
import re
import subprocess


def test_version():
    output = subprocess.check_output([os.environ["MUSTER_BIN"], "--version"], text=True)
    assert re.fullmatch(r"muster \d+\.\d+\.\d+\n", output)
