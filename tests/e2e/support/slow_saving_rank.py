"""Takes two seconds to save after SIGTERM, and then records the notice that it was given."""

import os
import signal
import time
from pathlib import Path

name = "{MUSTER_GENERATION}-{RANK}".format_map(os.environ)
notice = Path(os.environ["MUSTER_NOTICE_FILE"])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
Path(f"started-{name}").touch()

signal.sigwait([signal.SIGTERM])
time.sleep(2)
# A scheduler's SIGTERM can come ahead of muster's.
while not notice.exists():
    time.sleep(0.02)
Path(f"saved-{name}").write_text(notice.read_text() + "\n")
