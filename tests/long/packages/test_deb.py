import shutil

import pytest
from elastic_job import run_elastic_job
from extras import check_manual_and_completion

C_PROGRAM = """
#include <muster.h>
int main(void) { return !muster_last_error(); }
"""
NEEDRESTART = """
our %nrconf;
do "/etc/needrestart/conf.d/muster.conf";
"muster-agent.service" =~ $_ and print $nrconf{override_rc}{$_} for keys %{$nrconf{override_rc}};
"""


@pytest.fixture
def deb(machine, packages):
    (built,) = packages.glob("*.deb")
    copy = machine.bring(built)
    # Or each installation would index all of the machine's manuals.
    machine.root("rm", "-f", "/var/lib/man-db/auto-update")
    machine.root("dpkg", "--install", copy)
    return copy


def test_a_job_runs_through_an_upgrade(machine, deb, installed_pool):
    run_elastic_job(
        machine,
        installed_pool("/usr/bin/muster"),
        "/usr/bin/python3",
        upgrade=lambda: machine.root("dpkg", "--install", deb),
    )


def test_it_has_the_manual_and_completion(machine, deb):
    check_manual_and_completion(machine, "/usr")


def test_a_c_program_builds_against_it(machine, deb):
    (machine.home / "rank.c").write_text(C_PROGRAM)
    machine.user("sh", "-c", "cc rank.c $(pkg-config --cflags --libs muster) && ./a.out")


def test_only_a_removal_touches_the_services(machine, deb):
    """No systemd runs on the machine, so what it would be asked is written down instead."""
    machine.path("/run/systemd/system").mkdir(parents=True)
    recorder = machine.path("/usr/local/sbin/systemctl")
    recorder.write_text('#!/bin/sh\necho "$*" >>/run/asked\n')
    recorder.chmod(0o755)
    asked = machine.path("/run/asked")

    machine.root("dpkg", "--install", deb)
    assert asked.read_text() == "daemon-reload\n"
    assert machine.root("perl", "-e", NEEDRESTART) == "0"

    machine.root("dpkg", "--remove", "muster")
    assert "disable --now muster-agent.service" in asked.read_text()


def test_settings_outlast_an_upgrade_and_a_purge_leaves_nothing(machine, deb):
    listing = machine.root("dpkg", "--listfiles", "muster").splitlines()
    assert {
        "/usr/lib/systemd/system/muster-agent.service",
        "/usr/lib/systemd/system/muster-coordinator.service",
        "/usr/share/bash-completion/completions/muster",
        "/usr/share/doc/muster/install.md",
        "/usr/share/man/man1/muster.1.gz",
    } <= set(listing)
    if shutil.which("systemd-sysusers"):
        assert ":/var/lib/muster:" in machine.root("getent", "passwd", "muster")
    settings = machine.path("/etc/muster/agent.env")
    settings.write_text("MUSTER_COORDINATOR=head\n")
    machine.path("/etc/muster/token").touch()
    machine.root("dpkg", "--install", deb)
    assert settings.read_text() == "MUSTER_COORDINATOR=head\n"

    machine.root("/usr/bin/python3", "-c", "import muster")
    machine.root("dpkg", "--purge", "muster")
    assert [name for name in listing if "muster" in name and machine.path(name).exists()] == []
