"""What CUDA promises about rare calls: each with the case that it clears, and a near miss that stays a race."""

import pytest
from racebuilder import Pass, rules


@pytest.mark.parametrize(("api", "expected"), [("cuMemcpyHtoD", []), ("cuMemcpyHtoDAsync", ["missing-edge"])])
def test_a_synchronous_pageable_upload_waits_for_its_stream(api, expected):
    p = Pass()
    x = p.alloc()
    p.kernel(writes=[x], stream=0)
    p.access(p.op(api, "h2d", 1, 0, None, bytes=4, host_memory="pageable"), "write", p.alloc())
    p.kernel(reads=[x], stream=2)
    assert rules(p) == expected


@pytest.mark.parametrize(("api", "expected"), [("cuMemcpyPeer", []), ("cuMemcpyPeerAsync", ["missing-edge"] * 2)])
def test_a_synchronous_peer_copy_is_ordered_against_all_streams(api, expected):
    p = Pass()
    x, y = p.alloc(), p.alloc()
    p.kernel(writes=[x], stream=1, line=1)
    copy = p.op(api, "p2p", 1, 0, None, bytes=4, line=2)
    p.access(copy, "read", x), p.access(copy, "write", y)
    p.kernel(reads=[y], stream=2, line=3)
    assert rules(p) == expected


@pytest.mark.parametrize(
    ("api", "memory", "expected"),
    [
        ("cuMemsetD8", "pinned", []),
        ("cuMemsetD8Async", "pinned", ["missing-edge"]),
        ("cuMemsetD8", "device", ["missing-edge"]),
    ],
)
def test_a_synchronous_memset_of_pinned_memory_holds_the_host(api, memory, expected):
    p = Pass()
    x = p.alloc(memory=memory)
    p.access(p.op(api, "memset", 1, 0, None, bytes=4), "write", x)
    p.kernel(reads=[x], stream=2)
    assert rules(p) == expected


@pytest.mark.parametrize(("api", "expected"), [("cuGreenCtxCreate", []), ("cuCtxCreate", ["missing-edge"])])
def test_a_wait_for_the_primary_context_covers_its_green_contexts(api, expected):
    p = Pass()
    x = p.alloc()
    p.call(api)
    p.device = 1  # the builder's context
    p.kernel(writes=[x], stream=1)
    p.device = 0
    p.sync(), p.kernel(reads=[x], stream=2)
    assert rules(p) == expected


def test_one_streams_atomics_do_not_hide_anothers_from_a_reader():
    p = Pass()
    x = p.alloc()
    p.access(p.kernel(stream=1), "write", x, observed=True, atomic=True)
    p.access(p.kernel(stream=2), "write", x, observed=True, atomic=True)
    p.edge(2, 3), p.access(p.kernel(stream=3), "read", x, observed=True)
    [finding] = p.diagnose().findings
    assert [side.stream for side in finding.participants[:2]] == [1, 3]
