from functools import cache

import pytest
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program, finding


def one_piece(copy_ms):
    p = Program()
    for _ in p.steps():
        p.chunk(1, copy_ms, 8, copy_ms)
    return p.diagnose()


@pins("rules.ADVISED_CHUNKS")
def test_one_big_chunk_is_a_note_outside_the_prediction():
    diagnosis = one_piece(4)
    found = finding(diagnosis, "unchunked")
    assert (found.severity, found.saving_ms) == ("note", pytest.approx(7, rel=0.01))
    assert diagnosis.window.predicted_ms == diagnosis.window.replayed_ms


def test_small_copies_are_not_worth_splitting():
    assert not one_piece(0.05).findings


@cache
def copying(mib):
    p = Program()
    for _ in p.steps():
        p.chunk(1, 0.1, 0.2, 0.1, bytes=mib << 20)
    return model_of(p)


@pins("rules.SPLITTABLE_BYTES")
def test_only_a_copy_of_several_megabytes_is_split():
    assert proposals("unchunked", copying(8)) and not proposals("unchunked", copying(2))
