"""Counts steps. On the signal named by its argument it saves them, with the notice, and exits."""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

notice_signal = signal.Signals[sys.argv[1]]
signal.pthread_sigmask(signal.SIG_BLOCK, [notice_signal])
name = "{MUSTER_GENERATION}-{RANK}".format_map(os.environ)
is_leader = os.environ["RANK"] == "0"
checkpoint = Path("checkpoint")
first = int(checkpoint.read_text()) if checkpoint.exists() else 0
Path(f"started-{name}").touch()

for step in itertools.count(first):
    if is_leader:
        print(f"step {step}")
    if signal.sigtimedwait([notice_signal], 0.02):
        break

if is_leader:
    checkpoint.write_text(str(step + 1))
notice = json.loads(Path(os.environ["MUSTER_NOTICE_FILE"]).read_text())
Path(f"notice-{name}").write_text(json.dumps(notice) + "\n")
