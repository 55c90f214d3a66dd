import pytest
from hostbuilder import AWAIT_WORKERS, FETCH, GET_ITEM, NEXT, TRAINER, SampledProgram, library, own, place
from pins import pins
from rulecases import model_of, proposals, time_ms
from tracebuilder import Program, finding, raised

from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.proposals.proposals import Role

LOOP = own(28, code="for batch in loader:")


def in_the_main_process(load_ms=20, cores=16, stack=LOOP + NEXT + FETCH + GET_ITEM, under=()):
    p = SampledProgram(cores)
    for _ in p.steps(6):
        p.runs(load_ms, under + stack)
        p.trains(5, under)
    return p


def on_workers(count, busy=1.0, cores=16):
    """A step of 25 ms, of which the main thread waits 20."""
    p = SampledProgram(cores)
    workers = p.workers(count)
    for _ in p.steps(6):
        for pid in workers:
            p.seen(20 * busy, FETCH + GET_ITEM, pid=pid, tid=pid)
        p.runs(20 * busy, LOOP + AWAIT_WORKERS, "io")
        for pid in workers:
            p.seen(20 * (1 - busy), library("multiprocessing/queues.py", "get"), "io", pid=pid, tid=pid)
        p.runs(20 * (1 - busy), LOOP + AWAIT_WORKERS, "io")
        for pid in workers:
            p.seen(5, FETCH + GET_ITEM, pid=pid, tid=pid)
        p.trains(5)
    return p


def only(program):
    [proposal] = proposals("data-loading", model_of(program))
    return proposal


def test_a_dataset_in_the_main_process_is_named_priced_and_planned():
    diagnosis = in_the_main_process().diagnose(ignore=frozenset({"early-sync"}))  # each step ends with a wait
    found = finding(diagnosis, "data-loading")
    assert (raised(diagnosis), place(found), found.fix_id) == ({"data-loading"}, (12, "__getitem__"), 0)
    assert [(frame.line, frame.share) for frame in found.host_frames] == [(12, pytest.approx(1))]
    assert "20.0 ms, once a step" in found.message
    assert diagnosis.window.predicted_ms == pytest.approx(5.9, rel=0.03)


@pins("host.WORKER_HEADROOM_RATIO", "host.BATCH_RECEIPT_NS")
def test_enough_workers_are_advised_and_a_batch_still_has_to_be_received():
    model = model_of(in_the_main_process())
    assert "num_workers=8" in proposals("data-loading", model)[0].remedy.text
    assert time_ms("data-loading", model) == pytest.approx(5.92, abs=0.1)


def test_the_workers_keep_up_with_what_other_fixes_leave():
    def advice(rest_of_the_step):
        p = SampledProgram(128)
        for _ in p.steps(6):
            p.runs(10, LOOP + NEXT + FETCH + GET_ITEM)
            rest_of_the_step(p)
        return only(p).remedy.text

    assert "num_workers=10," in advice(lambda p: [(p.host(0.05), p.kernel(0.0101)) for _ in range(200)])
    assert "num_workers=2," in advice(lambda p: (p.runs(20, own(30, code="env.step()")), p.trains(1)))


def test_the_workers_cannot_use_all_of_a_long_pause_to_build_ahead():
    p = SampledProgram(3)
    for number in p.steps(48):
        p.runs(20, LOOP + NEXT + FETCH + GET_ITEM), p.trains(2)
        p.runs(500 * (number == 2), own(50), "io")
    at_the_workers_pace_ms = (500 + 44 * 12.5) / 48
    assert p.diagnose().window.predicted_mean_ms == pytest.approx(at_the_workers_pace_ms, rel=0.05)


@pins("host.WORKER_SPEED_RATIO")
def test_few_cores_limit_the_gain():
    model = model_of(in_the_main_process(load_ms=60, cores=3))
    assert "num_workers=2" in proposals("data-loading", model)[0].remedy.text
    assert [time_ms("data-loading", model, outlook) for outlook in Outlook] == pytest.approx([30, 37.5, 54.5], rel=0.02)


@pytest.mark.parametrize("program", [in_the_main_process(cores=1), on_workers(3, cores=4)])
def test_with_no_free_core_nothing_is_promised(program):
    proposal = only(program)
    assert (proposal.role, "num_workers" in proposal.remedy.text) == (Role.CEILING, False)


def test_inside_trainer_the_callback_the_library_line_and_its_own_option_are_named():
    fetching = library("transformers/trainer.py", "get_batch_samples", 2100) + NEXT + FETCH + own(25, "collate")
    found = finding(in_the_main_process(stack=fetching, under=TRAINER).diagnose(), "data-loading")
    assert place(found) == (25, "collate")
    assert found.location.library_line == "transformers/trainer.py:2100 get_batch_samples"
    assert "TrainingArguments(dataloader_num_workers=" in found.fix


def test_a_wait_is_followed_into_workers_that_are_too_few():
    diagnosis = on_workers(2).diagnose()
    found = finding(diagnosis, "data-loading")
    assert (place(found), found.fix.startswith("Go from 2 to 15 workers")) == ((12, "__getitem__"), True)
    assert diagnosis.window.predicted_ms < 6


@pins("host.BUSY_WORKERS_SHARE")
def test_idle_workers_are_not_told_to_multiply():
    assert only(on_workers(4, busy=0.9)).role is Role.FIX
    assert "more would not help" in only(on_workers(4, busy=0.3)).message


def test_pinning_by_hand_moves_to_the_loaders_thread():
    proposal = only(in_the_main_process(stack=own(29, code="batch = batch.pin_memory()")))
    assert (proposal.location.line, "pin_memory=True" in proposal.remedy.text) == (29, True)


def test_workers_that_start_every_epoch_are_kept():
    starting = (
        LOOP + library("torch/utils/data/dataloader.py", "__iter__") + library("multiprocessing/process.py", "start")
    )
    assert "persistent_workers=True" in only(in_the_main_process(stack=starting)).remedy.text


def test_collating_by_hand_counts_only_before_an_upload():
    assert "`collate_fn`" in only(in_the_main_process(stack=own(7, "collate"))).remedy.text
    p = SampledProgram()
    for _ in p.steps():
        p.runs(20, own(7, "collate")), p.kernel(5)
    assert raised(p.diagnose(ignore=frozenset(["early-sync"]))) == {"host-gap"}


@pins("host.ASSUMED_WORKERS")
def test_pytorchs_annotation_is_enough():
    p = Program()
    for _ in p.steps():
        with p.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            p.host(80)
        p.upload(0.01), p.kernel(5)
    proposal = only(p)
    assert "num_workers=8" in proposal.remedy.text
    assert "a free core for each worker" in proposal.assumptions[0]


def test_loading_that_the_gpu_hides_is_no_finding():
    p = SampledProgram()
    for _ in p.steps(10, sync=False):
        p.runs(4, LOOP + NEXT + FETCH + GET_ITEM), p.trains(20)
    assert raised(p.diagnose()) == set()


@pytest.mark.parametrize("ignored", ["data-loading", "host-gap"])
def test_ignoring_it_or_host_gap_leaves_neither(ignored):
    assert raised(in_the_main_process().diagnose(ignore=frozenset([ignored, "early-sync"]))) == set()
