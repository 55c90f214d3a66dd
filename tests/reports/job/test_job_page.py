"""The page of a job, in a browser, and the sentences that all its reports share."""

import json
from dataclasses import replace
from functools import cache
from itertools import pairwise

import folders
from browsing import at_phone_width, spills
from jobbuilder import data_parallel

from overlapcheck.analyzers.diagnose_ranks import diagnose_rank
from overlapcheck.analyzers.jobs.merge import merge_ranks
from overlapcheck.analyzers.settings import Settings
from overlapcheck.reports.job import wording
from overlapcheck.reports.job.html import html_job
from overlapcheck.reports.job.json import json_job
from overlapcheck.trace.octrace import read_octrace

STEP = Settings(range="step")


@cache
def one_slow_copier():
    """Three ranks of one recording and one of its slow twin. They have no collectives."""
    fast, slow = (
        diagnose_rank(read_octrace(folders.DATA / f"pipeline/cupti-{name}.octrace"), STEP, name)[0]
        for name in ("fixed", "pageable-copy")
    )
    return merge_ranks([replace(rank, file=f"rank{n}", number=n) for n, rank in enumerate([fast, fast, slow, fast])])


def test_a_rank_that_is_slow_in_its_copies_stands_out_for_them():
    job = one_slow_copier()
    [found] = job.stragglers
    sentence, rows = wording.straggler(job, found), wording.rows(job, job.ranks)
    assert (found.rank.number, found.cause) == (2, "copies")
    assert 600 < int(sentence.partition("(")[2].partition("%")[0]) < 800
    assert float(rows[2][wording.COLUMNS.index("Copies")].split()[0]) > 60
    assert json.loads(json_job(job))["ranks"][2]["step"]["other_ms"] > 60


def test_two_files_of_a_large_world_say_so():
    job = data_parallel(world_size=128).judge()
    assert wording.title(job) == "2 of 128 ranks"
    assert wording.caveats(job)[0].startswith("There is no trace of ranks 2–127")


def test_routine_caveats_go_last_and_those_that_differ_in_figures_are_one():
    ranks = [
        replace(rank, caveats=("Routine.", f"It took {rank.number + 1}.5 ms.", *["Odd."] * (rank.number == 2)))
        for rank in data_parallel(3).summaries()
    ]
    assert wording.caveats(merge_ranks(ranks)) == [
        "On rank 2: Odd.",
        "Routine.",
        "On all 3 ranks, with the figures of rank 0: It took 1.5 ms.",
    ]


def test_the_page_links_collectives_marks_the_straggler_and_opens_its_report(open_page):
    traces = data_parallel(3, lambda rank, _: 40 * (rank == 1)).traces()
    judged = [diagnose_rank(trace, STEP, f"<b>rank{number}") for number, trace in enumerate(traces)]
    job = merge_ranks([rank for rank, _ in judged])
    page = open_page(html_job(job, lambda rank: judged[rank.number][1]))

    assert page.locator("#step li").all_inner_texts() == ["rank 0", "rank 1", "rank 2"]
    assert page.inner_text("#step li.straggler") == "rank 1"
    assert page.locator("#step line").count() == 1
    assert page.locator("#step rect.tone-wait").count() == 2
    assert page.inner_text("#ranks tr.straggler th") == "1"

    page.click("#ranks tr.straggler a")
    report = page.frame_locator("#rank-1 iframe")
    assert "host-gap" in report.locator("#findings").inner_text()
    report.locator(".timeline[aria-busy=false] .main-svg").first.wait_for()
    assert not spills(at_phone_width(page))
    assert page.eval_on_selector("#ranks .plot", "plot => plot.layout.barmode") == "stack"
    assert "With fixes" not in page.inner_text("#ranks table")
    ticks = page.locator(".ticks span:visible").evaluate_all("all => all.map((tick) => tick.getBoundingClientRect())")
    assert all(before["right"] + 8 < after["left"] for before, after in pairwise(ticks))
