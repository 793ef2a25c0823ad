"""Named tokens are part of the journal that a standby takes over."""

import pytest
from etcd_support import Coordinators
from token_support import Holder


@pytest.mark.long
def test_tokens_and_revocations_outlive_the_leader(pool, etcd):
    group = Coordinators(pool, etcd.urls, "--leader-timeout", "2m").start_all()
    kept, revoked = Holder(pool, "nobody", "user"), Holder(pool, "ops", "admin")
    pool.agent("a", env=Holder(pool, "hosts", "agent").env)
    job = kept.submit("--min 1")
    pids = [rank["pid"] for rank in job.running()["ranks"]]
    pool.do("token", "revoke", "ops")
    # A standby names the leader to any token.
    assert pool.do("status", env={**kept.env, "MUSTER_COORDINATOR": group.addresses[1]})

    group.processes[0].stop()
    group.leader(but=0)
    assert job.running()["generation"] == 0 and job.pids() == pids
    assert "the token 'ops' was revoked" in revoked.refusal("status")
    assert kept.submit("--min 2").status()["owner"] == "nobody"
