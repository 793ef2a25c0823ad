"""The dashboard, in headless Chromium."""

import shutil
import sys

import pytest
from gpu_support import gpu_agent
from hosts_support import FAILS_ON_DEMAND, fail_on
from http_support import Browser, Site
from pool import ROOT, Job, until
from python_support import COLD

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Debian's chromium-driver"),
]

MARKUP = "<img src=x onerror=pwned>"
REPORTS = f"""
import muster
for n in 1, 2, 4:
    muster.report({{"step": 10 * n, "loss": 1 / n, "{MARKUP}": n}})
"""


@pytest.fixture
def browser(pool):
    browser = Browser(pool)
    yield browser
    browser.close()


def test_a_job_is_followed_live_and_its_text_stays_text(pool, browser):
    site = Site(pool)
    for name in "ab":
        gpu_agent(pool, name, f"GPU-{name}:mib=81920", slots=1)
    script = f'"$0" -c "$1"; echo "{MARKUP} api_key=$RANK-hidden"; {FAILS_ON_DEMAND}'
    flags = "--min", 1, "--max", 2, "--blacklist-after", 1, "--cooldown", "1h:1h", "--name", MARKUP
    submitted = pool.do("submit", *flags, "--", "sh", "-c", script, sys.executable, REPORTS)
    job = Job(pool, submitted.strip())
    job.running(world=2)
    pool.submit("--min 2 --name next")

    browser.open(site)
    browser.shows("#hosts", r"0 / 80 GiB")
    browser.shows("#jobs", rf"(?s){MARKUP}\s+running.*2 next\s+queued #1")
    assert site.credential not in browser.evaluate("location.href")
    browser.click("#jobs a")
    browser.shows("#log", rf"\[b rank 1\] {MARKUP} api_key=\*\*\*")
    fail_on(job, "b")
    browser.shows("#resets", r"2 → 1.*rank 1 on b exited with code 7")
    browser.shows("#cause", r"(?s)b is excluded until.*told to fail")
    browser.shows("#plots", rf"(?s)loss\s+0.25.*{MARKUP}\s+4")
    browser.shows("#plots", r"step \d+")
    browser.shows("#ranks", r"0\s+running\s+a\s")
    assert (browser.count("#size .reset"), browser.count("#plots polyline")) == (1, 2)
    assert browser.count("main img") == 0
    assert "-hidden" not in browser.text("body")
    browser.click("header a")
    browser.shows("#hosts", r"job 1, \S+ left")
    assert browser.count("main img") == 0

    backgrounds = set()
    for scheme in "light", "dark":
        browser.prefer(scheme)
        backgrounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    assert browser.complaints() == []
    pool.coordinator.kill()
    browser.shows("#trouble", "The coordinator does not answer")


@pytest.mark.long
@pytest.mark.torch
def test_a_slow_rank_stands_out(pool, browser):
    site = Site(pool)
    pool.add("ab")
    rank = ROOT / "tests/e2e/progress/progress_rank.py"
    job = pool.submit(f"{COLD} --min 2", [sys.executable, rank, "--slow-rank", "1"])
    job.until(lambda status: (status["step"] or 0) > 20)

    browser.open(site)
    browser.shows("#jobs", r"\d+ [\d.]+ steps/s")
    browser.click("#jobs a")
    browser.shows("#own", "The slowest is rank 1")
    browser.shows("#lost", "Imports")
    browser.shows("#waits", r"(?s)rank 0.*rank 1.*step \d+")
    assert browser.count("#own polyline") == 2
    shades = (
        "[...document.querySelectorAll('#waits .cell')].map((c) => +c.getAttribute('fill-opacity'))"
    )
    cells = browser.evaluate(shades)
    assert sum(cells[: len(cells) // 2]) > 2 * sum(cells[len(cells) // 2 :])
    assert browser.complaints() == []


def test_ten_thousand_hosts_can_be_paged_and_searched(pool, browser):
    (pool.dir / "hosts").write_text("".join(f"node{i}\n" for i in range(10000)))
    browser.open(Site(pool, "--discovery", "file:hosts"))
    hosts = "section:has(#hosts)"

    browser.shows(hosts, "1.25 of 10000")
    browser.click(f"{hosts} [aria-label='Next page']")
    browser.shows(hosts, "26.50 of 10000")
    browser.type(f"{hosts} input", "node9876")
    until(lambda: browser.count("#hosts tr") == 2)
    browser.shows("#hosts", r"node9876\s+absent")
