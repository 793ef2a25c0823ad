"""A rank that notes how it was started, prints on both streams, and fails once if it is told to."""

import json
import os
import socket
import sys
import time
from pathlib import Path

rank, attempt = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]
socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))).close()
# Each line is one write, since under torchrun ranks share a stream, and print would be torn.
sys.stdout.write(f"out: apple, {rank}\n")
sys.stdout.write("out: pear\n")
sys.stdout.write("out: 10%\rout: 20%\r\n")
sys.stderr.write(f"err: plum {rank}\n")
sys.stderr.write("err: fig\n")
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
