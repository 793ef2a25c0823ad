"""A job's shipped files outlive the leader."""

import json
import shutil

import pytest
from code_support import project, ship
from etcd_support import Coordinators, encode
from pool import until


@pytest.mark.slow
def test_a_takeover_right_after_a_submission_loses_no_files(pool, etcd):
    group = Coordinators(pool, etcd.urls, "--leader-timeout", "2m").start_all()
    note = group.state_dir(1) / "logs-copied"
    until(lambda: note.exists() and json.loads(note.read_text())["election"], "no logs are copied")
    folder = project(pool, ballast=30 << 20)
    job = ship(pool, folder)
    group.destroy(0)
    shutil.rmtree(folder)
    etcd.ask("kv/deleterange", key=encode("/muster/muster/leader"))
    group.leader(but=0)
    pool.agent("a")
    job.says("version one in generation 0 on a")
