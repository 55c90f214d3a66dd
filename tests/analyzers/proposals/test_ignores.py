import pytest

from overlapcheck.analyzers.diagnosis import Location
from overlapcheck.analyzers.proposals.ignores import silences

COMMENT = "# overlapcheck: ignore[early-sync]"


@pytest.mark.parametrize(
    ("lines", "silenced"),
    [
        ([f"wait()  {COMMENT}"], True),
        (["wait();  // overlapcheck: ignore"], True),
        (["wait()  # overlapcheck: ignore[broad-sync, early-sync]"], True),
        (["wait(", "    stream,", f")  {COMMENT}"], True),
        (["wait()  # overlapcheck: ignore[]"], False),
        (["wait()  # overlapcheck: ignore[broad-sync]"], False),
        (["wait()", f"other()  {COMMENT}"], False),
        (['wait("(")  # (', f"other()  {COMMENT}"], False),
    ],
)
def test_a_comment_covers_its_own_statement(lines, silenced):
    excerpt = "\n".join([f"earlier()  {COMMENT}", *lines])
    assert silences(Location("a.py", 8, code=lines[0], excerpt=excerpt, excerpt_line=7), "early-sync") == silenced
