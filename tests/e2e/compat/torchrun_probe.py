"""A rank that notes how it was started, prints on both streams, and fails once if it is told to."""

import json
import os
import socket
import sys
import time
from pathlib import Path

rank, attempt = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]
socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))).close()
print(f"out: apple, {rank}")
print("out: pear")
sys.stdout.write("out: 10%\rout: 20%\r\n")
print(f"err: plum {rank}", file=sys.stderr)
print("err: fig", file=sys.stderr)
facts = {
    "argv": sys.orig_argv[1:],
    "name": __name__,
    "prefix": sys.prefix,
    "env": dict(os.environ),
}
Path(f"rank-{rank}-{attempt}.json").write_text(json.dumps(facts))
if "--fail-once" in sys.argv and attempt == "0":
    if rank != "0":
        time.sleep(600)
    while len(list(Path().glob("rank-*"))) < int(os.environ["WORLD_SIZE"]):
        time.sleep(0.02)
    Path(os.environ["TORCHELASTIC_ERROR_FILE"]).write_text(
        json.dumps({"message": {"message": "boom", "extraInfo": {"timestamp": "1"}}})
    )
    sys.exit(3)
