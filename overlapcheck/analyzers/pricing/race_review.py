"""Checks the speed advice against the data flow that a race pass saw.

The two runs are matched by place: the n-th call at a line in one is the n-th call at that line in the other. The waits
that the advice would lift are taken out of the race pass's ordering, and whatever loses its order is what they protect.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import assert_never

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Ints, is_any, mask_of, no_indices, pick, where
from overlapcheck.analyzers.diagnosis import Confidence
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.places import place_ids
from overlapcheck.analyzers.pricing.pricing import Fix
from overlapcheck.analyzers.proposals.proposals import Proposal, Remedy, Role
from overlapcheck.analyzers.races import wording
from overlapcheck.analyzers.races.conflicts import Standing, range_standing
from overlapcheck.analyzers.races.dependences import Pairs, dependences
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.analyzers.races.memory import Memory
from overlapcheck.analyzers.rules import Lifts
from overlapcheck.analyzers.window.activity import QUERIES, WAITS
from overlapcheck.trace.kinds import CallKind, OpKind
from overlapcheck.trace.model import Trace

_DEFER = (
    "So the wait cannot simply go. Defer it: submit the next chunk first, then wait for this chunk's own event just "
    "before that use. Or design it away, by moving that work to the GPU or after the loop."
)


@dataclass(frozen=True, eq=False)
class _Flow:
    """Dependences within one life of a block, sorted into what they mean for overlapping chunks."""

    pairs: Pairs
    doubtful: Bools
    host_use: Bools
    feeds: Bools
    """A result goes into the next chunk: a download into an upload, or a kernel's output into its next launch."""
    forward: Bools
    """Data goes on from an upload towards a download."""
    between_kernels: Bools
    reuses: Bools
    """A later chunk overwrites what an earlier one still needs."""


def review_advice(races: Races, model: Model, fixes: Sequence[Fix]) -> list[Fix]:
    """Proves, rewords or withdraws the proposals that take chunks for independent, and drops guesses at races."""
    fixes = [fix for fix in fixes if not fix.rule.guesses_races]
    if all(fix.rule.lifts is Lifts.NOTHING for fix in fixes):
        return fixes
    about_waits = (p for fix in fixes if fix.rule.lifts is Lifts.HOST_WAITS for p in fix.proposals)
    reviewer = _Reviewer(races, model, [proposal for proposal in about_waits if proposal.role is Role.FIX])
    reviewed = []
    for fix in fixes:
        check = reviewer.check_for(fix.rule.lifts)
        proposals = tuple(filter(None, map(check, fix.proposals))) if check else fix.proposals
        reviewed += [Fix(fix.rule, proposals)] if proposals else []
    return reviewed


class _Reviewer:
    def __init__(self, races: Races, model: Model, lifting: Sequence[Proposal]) -> None:
        self.memory = memory = races.memory
        self.model, order, uses = model, memory.order, memory.uses
        twin, same_count = _twins(model.trace, races.trace)
        self.twin = pick(order.of_row, pick(twin, model.calls.row))
        self.certain = pick(same_count, model.calls.row, False) & (self.twin >= 0)
        self.sound = not (races.conflicts.standing <= Standing.LIKELY).any()
        self.flow = _sort_flow(memory, dependences(memory, where(~uses.dangling & ~uses.unsure), across_chains=False))
        self.before, self.after = uses.node[self.flow.pairs.first], uses.node[self.flow.pairs.second]

        lifted = mask_of(self.twin[np.concatenate([no_indices(), *(p.calls for p in lifting)])], len(order.nodes.exit))
        waits = order.activity.calls_of(*WAITS) | mask_of(order.nodes.call[order.staged.target], len(lifted))
        waits |= order.activity.calls_of(CallKind.COPY_SYNC)
        line = place_ids(races.trace, order.activity.calls.site)
        self.lifted = np.sort(order.nodes.exit[lifted])
        # The prediction ends each step with all its work done, whatever the step's last wait covers today.
        closing = waits & ~lifted & np.isin(line, line[lifted])
        self.in_step = ~self._spans(np.sort(order.nodes.exit[closing]))
        self.unbroken = ~self._spans(np.sort(order.nodes.exit[waits & ~lifted]))
        # A query always succeeds in the slowed-down race pass, so it shows nothing about the faster program.
        gone = mask_of(order.nodes.exit[lifted | order.activity.calls_of(*QUERIES)], len(order.nodes))
        edges = memory.observed.edges
        graph = memory.observed.without(gone[edges.target] & is_any(edges.kind, Edge.WAIT, Edge.STAGING))
        asked = where(self.in_step & self._spans(self.lifted))
        self.exposed = mask_of(asked[~graph.precedes(self.before[asked], self.after[asked])], len(self.before))

    def check_for(self, lifts: Lifts | None) -> Callable[[Proposal], Proposal | None] | None:
        match lifts:
            case Lifts.HOST_WAITS:
                return self.wait
            case Lifts.STREAM_ORDER:
                return self.stream
            case Lifts.DEFAULT_STREAM_BARRIER:
                return self.barrier
            case Lifts.NOTHING | None:
                return None
        assert_never(lifts)

    def wait(self, proposal: Proposal) -> Proposal | None:
        memory, flow = self.memory, self.flow
        mine = pick(memory.order.nodes.exit, self.twin[proposal.calls])
        only_sampled = proposal.location is not None  # such a wait is no call, so a race pass has not seen it
        if (mine < 0).all() or proposal.role is not Role.FIX or only_sampled:
            return proposal
        covering = np.r_[self.lifted, -1][np.searchsorted(self.lifted, self.before)]
        exposed = self.exposed & np.isin(covering, mine[mine >= 0])
        sure = exposed & ~flow.doubtful
        # A use after the last submission is where the one remaining wait belongs.
        used = sure & flow.host_use & (self.after < memory.order.nodes.of_op.max())
        if (sure & flow.feeds).any() or self._computes_next_upload(used):
            return None
        if used.any():
            return self._deferred(proposal, used)
        proposal = self._with_shared_buffer(proposal, sure & flow.reuses)
        if (sure & flow.forward).any():
            producer, consumer = self._subjects(sure & flow.forward)
            edge = f"It orders {producer} before {consumer}, so put an event between those two."
            proposal = replace(proposal, remedy=replace(proposal.remedy, text=f"{proposal.remedy.text} {edge}"))
        near = self._covered_by(mine)
        if (exposed & (flow.doubtful | flow.reuses)).any() or self._host_may_use(near):
            return proposal
        downloads = (memory.uses.watched & memory.uses.writes)[near].any()
        return self._proven(proposal, proposal.calls, near, "It does not use the data there." if downloads else "")

    def stream(self, proposal: Proposal) -> Proposal | None:
        flow, chain = self.flow, self.memory.order.chain
        calls = self.model.ops.call[proposal.ops]
        mine = pick(self.memory.order.in_stream, self.twin[calls])
        mine = mine[mine >= 0]
        if not len(mine):
            return proposal
        inside = (self.before >= mine.min()) & (self.after <= mine.max()) & np.isin(chain[self.before], chain[mine])
        inside &= self.unbroken & (chain[self.before] == chain[self.after])
        sure = inside & ~flow.doubtful
        if (sure & flow.feeds & ~flow.between_kernels).any():
            return None
        proposal = self._with_shared_buffer(proposal, sure & flow.reuses & ~flow.between_kernels)
        uploads = self.memory.order.nodes.of_op[self.memory.order.activity.ops_of(OpKind.UPLOAD)]
        same_kernel = self.memory.uses.routine[flow.pairs.first] == self.memory.uses.routine[flow.pairs.second]
        carried = sure & flow.between_kernels & (self._spans(np.sort(uploads)) & (same_kernel | ~flow.forward))
        if carried.any():
            shared = wording.buffer_name(self.memory, int(flow.pairs.first[carried][0]))
            first = f"Keep the kernels in order, because those of consecutive chunks share the {shared}."
            text = "Move only the copies to other streams, with an event wherever data crosses."
            return replace(proposal, remedy=Remedy(f"{first} {text}", proposal.remedy.example))
        if (inside & (flow.doubtful | flow.reuses & ~flow.between_kernels)).any():
            return proposal
        return self._proven(
            proposal,
            calls,
            self._between(mine.min(), mine.max()),
            "No copy needs a buffer that earlier work still uses.",
        )

    def barrier(self, proposal: Proposal) -> Proposal | None:
        chain = self.memory.order.chain
        mine = pick(self.memory.order.in_stream, self.twin[proposal.calls])
        mine = mine[mine >= 0]
        if not len(mine):
            return proposal
        leads = np.isin(self.before, mine)
        crossing = (leads | np.isin(self.after, mine)) & self.unbroken & (chain[self.before] != chain[self.after])
        crossing &= ~self.flow.host_use
        fence, other = np.where(leads, self.before, self.after), chain[np.where(leads, self.after, self.before)]
        partners = np.unique(np.c_[fence[crossing], other[crossing]], axis=0)
        fences, streams = np.unique(partners[:, 0], return_counts=True)
        joins = crossing & np.isin(fence, fences[streams > 1])
        if joins.any():
            shared = wording.buffer_name(self.memory, int(self.flow.pairs.first[joins][0]))
            first = f"Add events first: it shares memory with several streams, such as the {shared}."
            return replace(proposal, remedy=proposal.remedy.after(first))
        return self._proven(proposal, proposal.calls, self._between(mine.min(), mine.max()), "")

    def _spans(self, nodes: Ints) -> Bools:
        """By pair: one of these sorted nodes lies between its two sides."""
        return np.asarray(np.searchsorted(nodes, self.after, "left") > np.searchsorted(nodes, self.before, "right"))

    def _between(self, first: int, last: int) -> Ints:
        return where((self.memory.uses.node >= first) & (self.memory.uses.node <= last))

    def _covered_by(self, waits: Ints) -> Ints:
        """The uses from the wait before the first of these to the last of them."""
        order = self.memory.order
        earlier = order.nodes.exit[order.activity.calls_of(*WAITS, CallKind.COPY_SYNC)]
        return self._between(earlier[earlier < waits[waits >= 0].min()].max(initial=0), waits.max())

    def _host_may_use(self, near: Ints) -> bool:
        """Unseen: it may read a download that was not watched, or refill a source that two uploads in a row share."""
        uses, activity = self.memory.uses, self.memory.order.activity
        ops = np.setdiff1d(uses.op[near], np.r_[-1, uses.op[near[uses.watched[near]]]])
        sources = activity.op_column("source", 0)[ops[activity.ops_of(OpKind.UPLOAD)[ops]]]
        return bool(activity.ops_of(OpKind.DOWNLOAD)[ops].any() or (sources[1:] == sources[:-1]).any())

    def _subjects(self, chosen: Bools) -> tuple[str, str]:
        pair = int(np.argmax(chosen))
        return wording.subject(self.memory, self.before[pair]), wording.subject(self.memory, self.after[pair])

    def _computes_next_upload(self, used: Bools) -> bool:
        """One line of the host reads a download and writes an upload's source."""
        uses, order, pairs = self.memory.uses, self.memory.order, self.flow.pairs
        line = place_ids(self.memory.trace, pick(order.activity.calls.site, order.nodes.call[uses.node]))
        reading = pairs.second[used & ~uses.writes[pairs.second]]
        refills = uses.by_host[pairs.first] & uses.writes[pairs.first] & ~uses.by_host[pairs.second]
        writing = np.r_[
            pairs.first[refills], pairs.second[used & uses.writes[pairs.second] & ~uses.writes[pairs.first]]
        ]
        return bool(np.intersect1d(line[reading], line[writing][line[writing] >= 0]).size)

    def _deferred(self, proposal: Proposal, used: Bools) -> Proposal:
        uses, flow = self.memory.uses, self.flow
        reads = used & ~uses.writes[flow.pairs.second]
        pair = int(np.argmax(reads if reads.any() else used))
        copy = flow.pairs.first[pair]
        where_used = wording.at(wording.line_of(self.memory, self.after[pair])) or " after this wait"
        if reads.any() and uses.width[copy] <= tuning.model.SCALAR_BYTES:  # the rule's own remedy puts the read off
            first = f"The host uses the value{where_used}, so the wait cannot simply go."
            return replace(proposal, remedy=proposal.remedy.after(first))
        action = "reads the downloaded data" if reads.any() else "refills a copy's buffer"
        reworded = replace(proposal, remedy=Remedy(f"The host {action}{where_used}. {_DEFER}"))
        shared = self.exposed & flow.reuses & ~flow.doubtful
        for place in np.unique(uses.place[flow.pairs.first[used]]):
            alike = used & (uses.place[flow.pairs.first] == place)
            lows = uses.low[np.unique(flow.pairs.first[alike])]
            shared = shared | (alike & (lows[1:] == lows[:-1]).any())
        return self._with_shared_buffer(reworded, shared)

    def _with_shared_buffer(self, proposal: Proposal, reuses: Bools) -> Proposal:
        if not reuses.any():
            return proposal
        pair = int(np.argmax(reuses))
        shared = wording.buffer_name(self.memory, int(self.flow.pairs.first[pair]))
        first = f"Double-buffer first: the chunks share the {shared}, so alternate between two or three."
        if self.flow.between_kernels[pair]:
            first = (
                f"The chunks' kernels share the {shared}: give each chunk its own, "
                "or order the kernels with an event if it carries state."
            )
        return replace(proposal, remedy=replace(proposal.remedy, buffering=first))

    def _proven(self, proposal: Proposal, calls: Ints, near: Ints, remark: str) -> Proposal:
        """Only where both runs made the same calls, and every operation's accesses are known."""
        uses, order = self.memory.uses, self.memory.order
        if not (self.sound and self.certain[calls].all() and len(near)) or uses.unsure[near].any():
            return proposal
        work = order.in_stream[order.activity.calls.op >= 0]
        if not np.isin(work[(work >= uses.node[near[0]]) & (work <= uses.node[near[-1]])], uses.node[near]).all():
            return proposal
        message = f"{proposal.message} {remark}".strip()
        return replace(proposal, message=message, confidence=Confidence.PROVEN, assumptions=())


def _sort_flow(memory: Memory, pairs: Pairs) -> _Flow:
    uses, ops = memory.uses, memory.order.activity.ops
    pairs = pairs[uses.block[pairs.first] == uses.block[pairs.second]]  # a pool would give overlapping chunks two
    first, second = pairs.first, pairs.second
    kind = pick(ops.kind, uses.op)
    stage = np.select([is_any(kind, OpKind.UPLOAD), is_any(kind, OpKind.DOWNLOAD)], [0, 2], 1)
    on_gpu = ~uses.by_host[first] & ~uses.by_host[second]
    passes = on_gpu & uses.writes[first] & ~uses.writes[second]
    again = uses.routine[first] == uses.routine[second]
    between_kernels = on_gpu & (stage[first] == 1) & (stage[second] == 1)
    feeds = passes & ((stage[first] > stage[second]) | (between_kernels & again))
    forward = on_gpu & uses.writes[first] & ((stage[first] < stage[second]) | (between_kernels & ~again))
    doubtful = range_standing(uses, pairs) > Standing.LIKELY
    host_use = uses.by_host[second] & ~uses.by_host[first]
    return _Flow(pairs, doubtful, host_use, feeds, forward, between_kernels, on_gpu & ~feeds & ~forward)


def _twins(timed: Trace, checked: Trace) -> tuple[Ints, Bools]:
    """For each row of the timed calls: its row in the race pass, and whether its place made as many calls in both."""
    place = ["file", "line", "name"]

    def numbered(trace: Trace) -> pl.DataFrame:
        calls = trace.sites.select("file", "line")[trace.calls["site"]] if len(trace.sites) else pl.DataFrame()
        lines = {name: calls[name] if len(calls) else pl.lit(None, trace.sites[name].dtype) for name in place[:2]}
        return (
            trace.calls.select(pl.col("name").cast(pl.String), **lines)
            .with_row_index("row")
            .with_columns(nth=pl.int_range(pl.len()).over(place), total=pl.len().over(place))
        )

    both = numbered(timed).join(numbered(checked), [*place, "nth"], "left", nulls_equal=True, maintain_order="left")
    same_count = (both["total"] == both["total_right"]).fill_null(False)
    return both["row_right"].cast(pl.Int32).fill_null(-1).to_numpy(), same_count.to_numpy()
