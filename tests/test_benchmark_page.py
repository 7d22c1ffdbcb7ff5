from benchmarks.harness import Race, Timing, all_jobs
from benchmarks.publish import HEADER, PAGE, published_rows, row


def test_every_published_row_names_a_job_and_its_rivals():
    jobs, rows = all_jobs(), list(published_rows(PAGE.read_text(encoding="utf-8").split("\n")))
    assert len(rows) > 30
    for _, name, _, rivals in rows:
        assert set(rivals) <= set(jobs[name].entrants), name


def test_a_row_shows_misses_and_missing_rivals_and_can_be_read_back():
    result = Race(Timing(0.01234, 5.2, None), {"a": 12.6, "b": 1.96})
    line = row("job", "with `tidy()`", ["a", "b", "c"], result, {"a": 8, "b": 2})
    assert line == "| `job` | with `tidy()` | 0.012 | 5 | a; b; c | 13; **1.96**; - | 8; 2; - |"
    assert list(published_rows([HEADER, line])) == [(1, "job", "with `tidy()`", ["a", "b", "c"])]
