"""Discovery decides which hosts work, from a file or a script."""

import signal

import pytest
from hosts_support import publish, slots_by_host
from pool import until

ELASTIC = "--min 1 --max all --settle 0 --max-failures 0 --blacklist-after 1"


def start_on_list(pool, text, source="script:cat hosts", *flags, **options):
    """Returns the file that the source reads."""
    publish(pool.dir / "hosts", text)
    pool.start("--discovery", source, "--discovery-interval", "50ms", *flags, **options)
    pool.coordinator.says("discovery lists")
    return pool.dir / "hosts"


def refusal(pool, source, *flags):
    result = pool.muster("coordinator", "--listen", "127.0.0.1:0", "--discovery", source, *flags)
    assert result.returncode != 0
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("source", ["file:hosts", "script:cat hosts"])
def test_hosts_are_added_and_removed_at_no_cost(pool, source):
    hosts = start_on_list(pool, "a\nghost\n", source)
    pool.add("ab")
    job = pool.submit(ELASTIC)
    job.running(world=1)
    assert [pool.host(name)["state"] for name in ("b", "ghost")] == ["unlisted", "absent"]

    publish(hosts, "a\nb\n")
    job.running(world=2)
    assert pool.host("ghost") is None
    publish(hosts, "b\n")
    job.running(world=1)
    assert job.hosts() == ["b"]
    publish(hosts, "a\nb\n")
    status = job.running(world=2)

    assert (status["generation"], status["failures"], status["last_failure"]) == (3, 0, None)
    job.says("reset 2: host a is not listed by discovery; 2 -> 1 rank")


def test_a_cap_limits_a_host_but_never_enlarges_it(pool):
    hosts = start_on_list(pool, "a:2\nb:9\nc:0\n")
    pool.add("abc", slots=3)
    job = pool.submit(ELASTIC)
    job.running(world=5)
    assert slots_by_host(pool) == {"a": 2, "b": 3, "c": 0}

    publish(hosts, "a:2\nb:1\nc:0\n")
    job.running(world=3)
    assert job.hosts() == list("aab")
    job.says("discovery cut host b to 1 slot;")


def test_an_empty_list_makes_a_job_wait_and_then_time_out(pool):
    hosts = start_on_list(pool, "a\n")
    pool.agent("a")
    job = pool.submit("--min 1 --elastic-timeout 2s")
    job.running()
    publish(hosts, "")

    assert job.wait() == 1
    assert job.status()["detail"] == (
        "gave up after 2s (--elastic-timeout): needs 1 slot, has 0, lacks 1; "
        "a is not listed by discovery"
    )
    assert pool.status()["discovery_failure"] == ""


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("echo a; echo the API is down >&2; exit 3", "the API is down"),
        ("echo a; echo b lots=8", "line 2: 'b lots=8'"),
        ("echo a; sleep 600", "2s"),
    ],
    ids=["fails", "garbled", "hangs"],
)
def test_a_bad_poll_keeps_the_last_good_list(pool, trouble, words):
    script = start_on_list(pool, "echo a; echo b", "script:sh hosts", "--discovery-timeout", "2s")
    pool.add("ab")
    job = pool.submit(ELASTIC)
    job.running(world=2)

    publish(script, trouble)
    until(lambda: words in pool.status()["discovery_failure"], lambda: str(pool.status()))
    pool.coordinator.says("discovery failed, so the last good list stands")
    assert job.running(world=2)["generation"] == 0

    publish(script, "echo a; echo b")
    until(lambda: pool.status()["discovery_failure"] == "")
    publish(script, "echo b")
    job.running(world=1)


def test_a_hung_poll_holds_nothing_up(pool):
    script = start_on_list(pool, "echo a", "script:sh hosts", "--discovery-timeout", "1h")
    publish(script, "touch hung; sleep 600")
    until((pool.dir / "hung").exists)
    pool.agent("a")

    assert pool.submit("--min 1", "true").wait() == 0


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("file:nowhere", "nowhere"),
        ("script:echo no credentials >&2; exit 1", "no credentials"),
        ("script:sleep 600", "2s"),
        ("hosts.txt", "file:"),
    ],
)
def test_a_failing_first_poll_is_a_start_up_error(pool, source, words):
    assert words in refusal(pool, source, "--discovery-timeout", "2s")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a\n\nc lots=8\n", "hosts, line 3: 'c lots=8': only its slots may follow a host"),
        ("a:2\nb\nA:2\n", "hosts, line 3: 'A:2': a is already on line 1"),
        ("[workers]\na\n", "hosts, line 1: '[workers]': only an address goes in brackets"),
        ("a[1-2],b\n", "hosts, line 1: 'a[1-2],b': commas do not separate hosts here"),
        ("::1:2\n", "hosts, line 1: '::1:2': this is ambiguous; write [::1]:2 for slots"),
    ],
)
def test_a_bad_line_is_refused_with_its_file_number_and_text(pool, text, words):
    publish(pool.dir / "hosts", text)
    assert words in refusal(pool, "file:hosts")


def test_a_hostfile_as_people_write_it(pool):
    text = "\ufeff# rack 1\r\n A slots=2 \r\n\r\nb_1.test:2 # new\r\n127.0.0.3\r\n"
    start_on_list(pool, text, "file:hosts")
    pool.add(["a", "B_1.test", "stranger"], slots=3)
    pool.agent("c", "--advertise-addr", "127.0.0.3", slots=3)
    job = pool.submit(ELASTIC)

    job.running(world=7)
    assert sorted(job.hosts()) == ["B_1.test"] * 2 + ["a"] * 2 + ["c"] * 3


@pytest.mark.parametrize(
    ("entry", "name", "state"),
    [
        ("gpu1", "gpu1.example.test", "ready"),
        ("gpu1.example.test", "gpu1", "ready"),
        ("localhost", "gpu1", "ready"),
        ("gpu1.east.test", "gpu1.west.test", "unlisted"),
        ("gpu01", "gpu1", "unlisted"),
    ],
)
def test_how_an_entry_matches_an_agent(pool, entry, name, state):
    start_on_list(pool, entry)
    pool.agent(name)

    assert pool.host(name)["state"] == state
    assert (pool.host(entry) is None) == (state == "ready")


def test_a_short_name_that_fits_two_entries_matches_neither(pool):
    start_on_list(pool, "gpu1.east.test:1\ngpu1.west.test:2\n")
    pool.agent("gpu1")

    assert pool.host("gpu1")["state"] == "unlisted"


@pytest.mark.parametrize("entry", ["[::1]:2", "::1 slots=2", "[0:0:0:0:0:0:0:1]:2"])
def test_an_ipv6_entry_matches_by_address(pool, entry):
    start_on_list(pool, entry, "file:hosts", listen="[::1]:0")
    pool.agent("a", slots=3)
    job = pool.submit(ELASTIC, "echo $WORLD_SIZE at $MASTER_ADDR")

    assert job.wait() == 0
    job.says("2 at ::1$")


def test_dns_lists_hosts_by_address(pool):
    pool.start("--discovery", "dns:localhost")
    pool.coordinator.says("discovery lists")
    pool.agent("a")
    pool.agent("b", "--advertise-addr", "127.0.0.3")

    assert [pool.host(name)["state"] for name in "ab"] == ["ready", "unlisted"]


def test_unlisting_a_silent_host_confirms_that_it_is_gone(pool):
    hosts = start_on_list(pool, "a\n", "script:cat hosts", "--host-timeout", "2s")
    pool.add("ab")
    job = pool.submit("--min 1")
    job.running()
    pool.agents["a"].signal(signal.SIGSTOP)
    job.until(lambda status: "out of touch with a" in status["detail"])
    publish(hosts, "b\n")

    job.running(generation=1)
    assert job.hosts() == ["b"]


def test_a_shrink_does_not_wait_for_hosts_to_settle(pool):
    hosts = start_on_list(pool, "a\nb\nc\n")
    pool.add("abc")
    job = pool.submit("--min 1 --max 3 --settle 1h")
    job.running(world=3)
    publish(hosts, "a\nc\n")

    job.running(world=2, generation=1)
