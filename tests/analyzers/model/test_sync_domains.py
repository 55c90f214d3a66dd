from modelbuilder import modelled
from pins import pins
from policy_programs import PolicyProgram

from overlapcheck.analyzers.model.sync_domains import find_interference


@modelled
def beside_a_writer(slower, writer_blocks):
    """On a GPU with room for 800 such blocks, a kernel runs alone and then beside one that writes remote memory."""
    p = PolicyProgram()
    p.kernel(1, 1, "fenced", narrow=True), p.sync()
    p.attribute("remote_memory", 2, of=p.kernel(slower + 1, 2, "writer", blocks=writer_blocks))
    p.kernel(slower, 1, "fenced", narrow=True), p.sync()
    return p


@pins("model.FENCE_SLOWED_RATIO", "model.FULL_GPU_SHARE")
def test_fences_are_blamed_only_where_a_lack_of_sms_cannot_be():
    assert list(find_interference(beside_a_writer(slower=4, writer_blocks=400)))
    assert not list(find_interference(beside_a_writer(slower=1.6, writer_blocks=400)))
    assert not list(find_interference(beside_a_writer(slower=4, writer_blocks=760)))
