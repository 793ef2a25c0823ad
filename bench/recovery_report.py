"""Turns a row's samples into medians, ratios and verdicts, and prints them."""

import statistics
from collections.abc import Sequence

from cluster import Json
from recovery_rows import Row, Target
from recovery_sampling import Entry

HEADING = f"{'median':>28}{'least':>10}{'most':>10}{'over muster':>16}"


def judge(target: Target, medians: dict[str, float]) -> Json:
    """Only with all its contenders, since the fastest may be the one that is lacking."""
    lacking = [name for name in target.names if name not in medians]
    figure = None if lacking else target.figure(*(medians[name] for name in target.names))
    met = None if figure is None else target.is_met(figure)
    return {"target": target.text, "figure": figure, "met": met, "lacking": lacking}


def summarise(row: Row, entries: Sequence[Entry], seconds: float) -> Json:
    medians = {e.contender.name: statistics.median(e.samples) for e in entries if e.samples}
    own = medians.get("muster")

    def describe(entry: Entry) -> Json:
        median = medians.get(entry.contender.name)
        return {
            "name": entry.contender.name,
            "median": median,
            "samples": entry.samples,
            "ratio": median / own if own and median is not None else None,
            "problem": entry.problem,
            "failed": entry.has_failed,
        }

    chosen = {entry.contender.name for entry in entries}
    return {
        "row": row.name,
        "text": row.text,
        "unit": row.unit,
        "seconds": seconds,
        "contenders": [describe(entry) for entry in entries],
        "targets": [judge(target, medians) for target in row.targets if chosen >= {*target.names}],
    }


def print_row(row: Json) -> None:
    print(f"\n{row['row']}: {row['text']} (took {row['seconds']:.0f} s)")
    digits = 3 if row["unit"] == "%" else 1
    for each in row["contenders"]:
        if each["problem"]:
            print(
                f"  {each['name']:16}{'failed' if each['failed'] else 'not run'}: {each['problem']}"
            )
            continue
        figures = each["median"], min(each["samples"]), max(each["samples"])
        ratio = "" if each["ratio"] is None else f"{each['ratio']:12.2f}"
        columns = "".join(f"{figure:10.{digits}f}" for figure in figures)
        print(f"  {each['name']:16}{columns} {row['unit']:3}{ratio}")
    for target in row["targets"]:
        if target["lacking"]:
            print(f"  {target['target']}: not judged without {' and '.join(target['lacking'])}")
        else:
            verdict = "met" if target["met"] else "missed"
            print(f"  {target['target']}: {target['figure']:.4g}, {verdict}")
