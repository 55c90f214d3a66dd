"""Independent copies, chunks or threads share one stream.

A stream runs its work in order, so an upload cannot begin until the previous chunk's kernel and download have ended,
although each has an engine of its own. The default stream is one stream too, shared by all threads.

**Fix.** Give each chunk, or each of upload, compute and download, a non-blocking stream, with an event wherever one
stream uses another's result. Chunks that run at once need separate buffers.

**Prediction.** Only copies move. Each upload stays before the next kernel of its thread, each download after the
previous one, and the kernels keep their order, except between threads that run the same kernels. Narrow kernels of
chunks that each have their own input and output buffers run together; without addresses, only the range allows for
that. A program that already spreads its chunks over a few streams gets a note if more would help.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice.copies import is_tiny
from overlapcheck.analyzers.advice.scene import Framework, scene_of
from overlapcheck.analyzers.base.arrays import Ints, Neighbours, dense, is_any, mask_of, pick, where
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge, Node
from overlapcheck.analyzers.model.recorded import TimedEdges
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.proposals.wait_edits import on_borrowed_stream, with_buffers
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import TRANSFERS
from overlapcheck.trace.kinds import CallKind, Library, OpKind, StreamKind

_INDEPENDENT = "No chunk's upload or kernel uses memory that the previous chunk's download or kernel still needs."


def propose(model: Model) -> Iterator[Proposal]:
    ops, streams = model.ops, model.activity.streams
    separable = model.ops_in_window((model.flow.separable_from >= 0) & (ops.call >= 0) & ~on_borrowed_stream(model))
    ends = np.r_[separable, model.flow.separable_from[separable]]
    copies = model.ops_in_window(model.activity.ops_of(*TRANSFERS) & np.isin(ops.stream, ops.stream[ends]))
    if is_tiny(model, copies) and not model.siblings.from_worker[ends].any():
        return  # a stream of their own would hide nothing but a wait, which is another rule's
    device = np.zeros(len(streams.id), np.int32)
    device[ops.stream] = ops.device
    siblings_here = dense(model.siblings.stream_class, device)
    alone = (np.bincount(siblings_here)[siblings_here] == 1)[ops.stream[separable]]
    if not alone.all():  # a sibling counts only in the instances where it takes a real share of the work
        family = dense(ops.instance, siblings_here[ops.stream])
        member = dense(family, ops.stream)
        takes_most = (
            np.bincount(member, model.engines.work)[member]
            >= tuning.rules.MAIN_STREAM_SHARE * np.bincount(family, model.engines.work)[family]
        )
        alone |= takes_most[separable] & (ops.instance[model.flow.separable_from[separable]] == ops.instance[separable])
    if alone.any():
        yield _split(model, separable[alone], Role.FIX)
    if not alone.all():
        yield _split(model, separable[~alone], Role.OPTION)


def _split(model: Model, followers: Ints, role: Role) -> Proposal:
    ops, nodes, activity = model.ops, model.nodes, model.activity
    leaders = model.flow.separable_from[followers]
    # An event record stays with the operation before it, and a wait with the one after, so the cut goes between.
    records = (nodes.kind == Node.MARKER) & pick(activity.calls_of(CallKind.EVENT_RECORD), nodes.call, False)
    items = where((nodes.stream >= 0) & ~records)
    cut = Neighbours(items, nodes.stream[items]).after(nodes.of_op[leaders], ops.stream[leaders])

    involved = where(mask_of(np.r_[leaders, followers], len(ops)) & (ops.instance >= 0) & (ops.call >= 0))
    copies = involved[activity.ops_of(*TRANSFERS)[involved]]
    shown = copies if len(copies) else involved
    uploads = shown[activity.ops_of(OpKind.UPLOAD)[shown]]
    uploads_matter = ops.bytes[uploads].sum() > tuning.rules.BLAMED_UPLOADS_SHARE * ops.bytes[shown].sum()
    largest = uploads if uploads_matter else shown
    calls = np.unique(
        ops.call[largest[ops.bytes[largest] >= tuning.rules.BLAMED_COPY_RATIO * ops.bytes[largest].mean()]]
    )
    threads = len(np.unique(model.siblings.op_worker[involved[ops.instance[involved] == ops.instance[involved[0]]]]))
    used = np.unique(ops.stream[followers])
    sharing = f"{threads} threads" if threads > len(used) else "Copies and kernels"
    if role is Role.OPTION:
        message = f"Several chunks queue on each of {counted(len(used), 'stream')}, so an engine waits at times."
        remedy = Remedy("Use more streams, or one each for uploads, kernels and downloads, joined by events.")
    else:
        default = is_any(activity.streams.kind[used], StreamKind.LEGACY).all()
        message = f"{sharing} share {'the default stream' if default else 'one stream'}, so they run one at a time."
        remedy = _remedy(model, calls, copies, threads > len(used))
    dropped = model.edges_into(cut, Edge.STREAM)
    still_awaited = _until_next_drain(model, leaders[nodes.op[cut] < 0])
    between_chunks, shown_independent = _between_narrow_chunks(model, involved)

    def by_outlook(outlook: Outlook) -> Edit:
        together = outlook == Outlook.BEST or (outlook == Outlook.EXPECTED and shown_independent)
        return Edit(drop=np.r_[dropped, between_chunks] if together else dropped, add=still_awaited)

    edit = by_outlook if len(between_chunks) else Edit(drop=dropped, add=still_awaited)
    return Proposal(message, remedy, calls, involved, edit, role, assumptions=(_INDEPENDENT,))


def _remedy(model: Model, calls: Ints, copies: Ints, by_threads: bool) -> Remedy:
    scene = scene_of(model, calls)
    if by_threads:
        return Remedy("Give each thread a non-blocking stream of its own, and an event wherever data crosses threads.")
    if scene.fortran:
        return Remedy("Give each chunk's directives an `async` queue of their own, and `!$acc wait` before any use.")
    if scene.framework in (Framework.TRAINER, Framework.LIGHTNING):
        return Remedy(
            "The framework uploads on the compute stream, and has no option not to. Wrap the loader in one that "
            "uploads the next batch on a side stream, makes the compute stream wait, and calls `record_stream`."
        )
    data = copies[model.ops.bytes[copies] > tuning.rules.SMALL_COPY_BYTES]
    uploads = model.activity.ops_of(OpKind.UPLOAD)[data if len(data) else copies]
    if scene.library == Library.PYTORCH and uploads.all():
        remedy = Remedy("Upload on a side stream, and make the compute stream wait.", scene.example("side-upload"))
    elif scene.library == Library.PYTORCH and not uploads.any():
        text = "Download on a side stream that first waits for the compute stream. Wait for it before reading a result."
        remedy = Remedy(text, scene.example("side-download"))
    else:
        text = "Give each chunk a non-blocking stream for its copies and kernels."
        remedy = Remedy(text, scene.example("stream-per-chunk"))
    return with_buffers(model, remedy, calls)


def _until_next_drain(model: Model, moved: OpIds) -> tuple[TimedEdges, ...]:
    """A device-wide wait knows a stream by its last item, such as a free. It also waits for what was cut from that."""
    if not len(moved):
        return ()
    nodes, process = model.nodes, model.calls.process
    drains = where(nodes.kind == Node.DRAIN)
    drains = drains[model.activity.calls_of(CallKind.DEVICE_SYNC)[nodes.call[drains]]]
    following = Neighbours(drains, process[nodes.call[drains]]).after(nodes.of_op[moved], model.ops.process[moved])
    in_time = model.ops.end[moved] <= pick(model.recorded.end, following, -np.inf)  # or it was another device's
    return (TimedEdges.of(nodes.of_op[moved[in_time]], following[in_time], Edge.DRAIN),)


def _between_narrow_chunks(model: Model, involved: Ints) -> tuple[Ints, bool]:
    """The edges that chain narrow kernels of whole chunks, and whether addresses show that the chunks share nothing."""
    ops, nodes, flow = model.ops, model.nodes, model.flow
    copies = involved[ops.bytes[involved] > tuning.model.SCALAR_BYTES]
    first, last = mask_of(flow.consumer[copies], len(ops)), mask_of(flow.producer[copies], len(ops))
    edges = model.edges_into(nodes.of_op[first & (model.engines.share < 1)], Edge.DATA)
    edges = edges[pick(last, nodes.op[model.edges.source[edges]], False)]
    if not len(edges):
        return edges, False
    known = (model.activity.op_column("destination", 0)[copies] > 0).all()
    return edges, bool(known and not model.waits.reuses_buffer[copies].any())


RULE = Rule(__name__, __doc__, Group.SERIALIZATION, propose=propose, lifts=Lifts.STREAM_ORDER)
