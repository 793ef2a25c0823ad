"""The journal in etcd: moving in and out, its size, and who may read it."""

import base64
import os
import shutil
import ssl
import subprocess

import pytest
from etcd_support import Coordinators, Etcd, encode, pids_in
from pool import until

PATIENT = "--leader-timeout", "2m"


def noise(size):
    """Words for a command that compress badly."""
    return [base64.b64encode(os.urandom(75_000)).decode() for _ in range(size // 100_000)]


def test_a_state_directory_moves_in_and_out_with_its_jobs_running(pool):
    with Etcd(pool.dir, size=1) as etcd:
        group = Coordinators(pool, etcd.urls, *PATIENT)
        both = pool.env["MUSTER_COORDINATOR"]

        def start_alone(index):
            pool.start("--state-dir", group.state_dir(index), listen=group.addresses[index])
            pool.env["MUSTER_COORDINATOR"] = both

        start_alone(0)
        pool.agent("a")
        ended = pool.submit("--min 1", "echo early")
        assert ended.wait() == 0
        job, queued = pool.submit("--min 1"), pool.submit("--min 9")
        pids = pids_in(job.running())
        pool.coordinator.stop()

        group.start(0).says("the journal has moved into etcd")
        assert pids_in(job.running(generation=0)) == pids
        large = pool.submit("--min 9 --no-mask", ["true", *noise(1_000_000)])
        group.start(1)
        until(lambda: group.log_files(0) == group.log_files(1))
        group.processes[0].stop()
        group.leader(but=0)
        assert "early" in ended.logs() and "missing" not in job.logs()

        stranger = pool.dir / "stranger"
        refused = group.start(0, "--token-file", stranger)
        assert refused.wait() == 1 and "written with another token" in refused.output()
        old = group.state_dir(0) / "journal.db"
        shutil.copy(f"{old}.before-etcd", old)
        refused = group.start(0)
        assert refused.wait() == 1 and "both etcd and" in refused.output()

        group.processes[1].stop()
    (group.state_dir(1) / "journal.db.from-etcd").rename(group.state_dir(1) / "journal.db")
    start_alone(1)
    assert pids_in(job.running(generation=0)) == pids
    assert [each.status()["min"] for each in (queued, large)] == [9, 9]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--pool a", "--pool needs --etcd"),
        ("--etcd ftp://127.0.0.1", "write http://HOST:2379"),
        ("--etcd http://me:secret@127.0.0.1", "with --etcd-user"),
        ("--etcd 127.0.0.1 --pool a/b", "--pool must be"),
        ("--etcd 127.0.0.1 --leader-timeout 1s", "from 2s"),
        ("--etcd 127.0.0.1 --etcd-user me", "go together"),
        ("--etcd 127.0.0.1 --etcd-cacert ca.pem", "write https://"),
        ("--etcd 127.0.0.1 --advertise-addr a:1", "no port"),
        ("--etcd 127.0.0.1 --discovery hosts", "not a discovery source"),
    ],
)
def test_wrong_flags(pool, flags, message):
    result = pool.muster("coordinator", "--listen", "127.0.0.1:0", *flags.split())
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.long
@pytest.mark.timeout(900)
def test_etcd_stays_small_however_much_passes_through(pool):
    quota = 16 << 20
    with Etcd(pool.dir, "--quota-backend-bytes", quota) as etcd:
        group = Coordinators(pool, etcd.urls, *PATIENT).start_all()
        kept = pool.submit("--min 9", ["true", *noise(1_000_000)])
        for _ in range(2 * quota // 750_000):
            job = pool.submit("--min 9 --no-mask", ["true", *noise(1_000_000)])
            pool.do("cancel", job.id)
            job.wait()
            pool.do("rm", job.id)
        assert int(etcd.ask("maintenance/status")["dbSize"]) < quota
        group.processes[0].stop()
        group.leader(but=0)
        group.start(0).says(f"{group.addresses[1]} leads")
        group.processes[1].stop()
        assert [job["id"] for job in pool.status()["jobs"]] == [kept.id]
        group.processes[0].stop()


def make_certificate(folder, name, subject, *flags):
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", subject),
            *("-keyout", f"{name}.key", "-out", f"{name}.pem", *flags),
        ],
        cwd=folder,
        check=True,
        capture_output=True,
    )


@pytest.mark.long
def test_tls_and_a_user(pool):
    make_certificate(pool.dir, "ca", "/CN=authority")
    signed = "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"
    make_certificate(pool.dir, "etcd", "/O=e", *signed, "-addext", "subjectAltName=IP:127.0.0.9")
    make_certificate(pool.dir, "client", "/O=muster", *signed)
    tls = ssl.create_default_context(cafile=pool.dir / "ca.pem")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.load_cert_chain(pool.dir / "client.pem", pool.dir / "client.key")
    secure = "--cert-file etcd.pem --key-file etcd.key --trusted-ca-file ca.pem --client-cert-auth"
    with Etcd(pool.dir, *secure.split(), tls=tls) as etcd:
        keys = {"permType": "READWRITE", "key": encode("/muster/"), "range_end": encode("/muster0")}
        for name in "root", "muster":
            etcd.ask("auth/user/add", name=name, password=f"{name} word")
            etcd.ask("auth/role/add", name=name)
            etcd.ask("auth/user/grant", user=name, role=name)
        etcd.ask("auth/role/grant", name="muster", perm=keys)
        etcd.ask("auth/enable")
        (pool.dir / "right").write_text("muster word\n")
        (pool.dir / "wrong").write_text("word\n")
        group = Coordinators(pool, etcd.urls)
        trust = "--etcd-cacert ca.pem --etcd-cert client.pem --etcd-key client.key"
        user = f"{trust} --etcd-user muster --etcd-password-file"
        for flags, message in [
            ("", "check --etcd-cacert"),
            (trust, "it wants a user"),
            (f"{user} wrong", "check --etcd-user and its password"),
        ]:
            refused = group.start(0, *flags.split())
            assert refused.wait() == 1 and message in refused.output(), refused.output()

        group.start_all(*f"{user} right".split())
        job = pool.submit("--min 9")
        # Members forget who has signed in.
        for index, member in enumerate(etcd.members):
            member.stop()
            etcd.start(index)
            etcd.members[index].says("ready to serve client requests")
        old = group.leader()
        group.destroy(old)
        group.leader(but=old)
        assert job.status()["min"] == 9
