import pytest
from elastic_job import run_elastic_job
from extras import check_manual_and_completion


@pytest.mark.timeout(1800)
def test_a_job_runs_from_usr_local_through_an_upgrade(machine, repository, installed_pool):
    build = machine.home / "build-release"
    machine.user("meson", "setup", build, repository, "-Dtests=disabled")
    machine.user("meson", "compile", "-C", build)

    def install():
        machine.root("meson", "install", "-C", build)
        machine.root("ldconfig")

    install()
    check_manual_and_completion(machine, "/usr/local")
    pool = installed_pool("/usr/local/bin/muster")
    run_elastic_job(machine, pool, "/usr/bin/python3", upgrade=install)
