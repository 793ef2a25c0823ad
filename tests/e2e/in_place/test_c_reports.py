"""Reports, results and the watchdog, through libmuster."""

import json
import subprocess
from errno import EINVAL, EMSGSIZE

from puppets import FOR_EVER, join

COMMA_LOCALE = """
LC_NUMERIC
decimal_point ","
thousands_sep ""
grouping -1
END LC_NUMERIC
"""


def make_comma_locale(folder):
    (folder / "charmap").write_text("CHARMAP\n<U0000>..<U007F> \\x00\nEND CHARMAP\n")
    (folder / "source").write_text(COMMA_LOCALE)
    # It objects to the missing categories, and writes the one that there is.
    subprocess.run(
        ["localedef", "--quiet", "-c", "-f", "./charmap", "-i", "./source", "./comma"], cwd=folder
    )


def test_reports_are_json_in_any_locale(theatre, pool):
    make_comma_locale(pool.dir)
    job, a = theatre.stage(1, f"--env LOCPATH={pool.dir}")
    numbers = "loss", 0.1, "third", repr(1 / 3), 'q"\\\x01é', 2, "n", "nan", "low", "-inf"
    assert a.ask("report", "comma", *numbers) == (0, "0,5")
    a.do("json", '{"epoch":[1]}')
    a.do("dataset", 'the"set', "v1")
    assert a.ask("json", "[1]").code == -EINVAL
    a.start("exit")
    assert job.wait() == 0

    events = [json.loads(line) for line in pool.do("events", job.id, "--json").splitlines()]
    values = [value for event in events for value in event.values()]
    assert {"loss": 0.1, "third": 1 / 3, 'q"\\\x01é': 2, "n": "NaN", "low": "-Infinity"} in values
    assert {"epoch": [1]} in values
    assert job.status()["datasets"] == [{"name": 'the"set', "id": "v1"}]


def test_each_ranks_last_result_comes_back_in_rank_order(theatre, pool):
    job, a, b = theatre.stage(2)
    limit = 3 << 20
    assert b.ask("result", f"*{limit + 1}").code == -EMSGSIZE
    b.do("result", f"*{limit}")
    a.do("result", 1)
    a.do("result", '{"best":2}')
    a.start("exit")
    b.start("exit")
    results = json.loads(pool.do("wait", job.id, "--json"))["results"]
    assert results == [{"best": 2}, "x" * (limit - 2)]


def test_the_rank_that_has_entered_fewest_collectives_is_the_hung_one(theatre):
    job, *ranks = theatre.stage(3, "--hang-timeout 500ms")
    for rank, collectives in zip(ranks, [15, 14, 15], strict=True):
        rank.do("pause", FOR_EVER)
        rank.do("progress", collectives)
        rank.do("beat", 7)
    for rank in ranks:
        rank.do("resume")
    for survivor in ranks[::2]:
        survivor.await_reset()
        survivor.start("join")
    failure = job.until(lambda status: status["last_failure"])["last_failure"]
    assert (failure["kind"], failure["rank"]) == ("hang", 1)


def test_a_stuck_progress_callback_does_not_keep_a_reset_from_the_rank(theatre):
    _, a, b = theatre.stage(2, "--hang-timeout 500ms")
    b.do("pause", FOR_EVER)
    a.do("progress", -1)
    a.do("beat", 1)
    a.reply("probed")
    b.do("fail", "oops", 0)
    a.await_reset()
    assert join(a, b)[0].generation == 1
