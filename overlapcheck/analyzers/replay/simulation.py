# cython: initializedcheck=False
"""The discrete-event loop of the replay.

A node is ready once every edge into it has fired. A node without an engine runs at once. One with an engine waits
until its slots fit, and then shares the engine's speed with whatever else runs there.

`simulation.pxd` types this module for Cython; without a compiler it runs as it is.
"""

from typing import Any

import numpy as np

try:
    import cython
except ImportError:  # only the compiled module can release the GIL
    from contextlib import nullcontext
    from types import SimpleNamespace

    globals()["cython"] = SimpleNamespace(nogil=nullcontext())

NEVER = float("inf")


class Simulation:
    """One run over flat arrays. `arrays` holds a buffer for each of the names read below.

    `full` is the slots that fit on an engine. It waits `turn_kept_ns` for an operation that is earlier in `order`.
    """

    def __init__(self, arrays: dict[str, Any], full: float, turn_kept_ns: float) -> None:
        self.first_edge = arrays["first_edge"]
        self.target = arrays["target"]
        self.lag = arrays["lag"]
        self.from_start = arrays["from_start"]
        self.active = arrays["active"]
        self.work = arrays["work"]
        self.op = arrays["op"]
        self.engine = arrays["engine"]
        self.slots = arrays["slots"]
        self.share = arrays["share"]
        self.skips_queue = arrays["skips_queue"]
        self.turnaround = arrays["turnaround"]
        self.order = arrays["order"]
        self.opposite = arrays["opposite"]
        self.duplex_speed = arrays["duplex_speed"]
        self.start = arrays["start"]
        self.end = arrays["end"]
        self.because = arrays["because"]
        nodes, ops, engines = len(self.work), len(self.engine) + 1, len(self.opposite) + 1
        self.unfired = _zeros(nodes, np.int32)
        self.resolved = _zeros(nodes, np.int32)
        self.arriving = _zeros(ops, np.int32)  # a binary heap by start time
        # Each engine has a stretch of `waiting` to itself, which is a binary heap by order. A program with a new stream
        # for each chunk has all of its chunks waiting at once.
        self.waiting = _zeros(ops, np.int32)
        self.first_waiting = _zeros(engines, np.int32)
        self.queued = _zeros(engines, np.int32)
        self.running = _zeros(ops, np.int32)
        self.work_left = _zeros(ops, np.float64)
        self.slots_used = _zeros(engines, np.float64)
        self.load = _zeros(engines, np.float64)
        self.users = _zeros(engines, np.int32)
        self.resolved_count = self.arriving_count = self.waiting_count = self.running_count = 0
        self.now = -NEVER
        self.never, self.full, self.turn_kept_ns = NEVER, full, turn_kept_ns

    def run(self) -> None:
        with cython.nogil:
            self._run()

    def _run(self) -> None:
        self._share_out_waiting()
        for edge in range(len(self.target)):
            if self.active[edge]:
                self.unfired[self.target[edge]] += 1
        for node in range(len(self.work)):
            if self.unfired[node] == 0:
                self.resolved[self.resolved_count] = node
                self.resolved_count += 1
        self._cascade()
        while self.arriving_count or self.running_count:
            soonest, finish = -1, self.never
            for place in range(self.running_count):
                time = self.now + self.work_left[place] / self._speed(self.running[place])
                if time < finish:
                    soonest, finish = place, time
            if soonest < 0 or (self.arriving_count and self.start[self.arriving[0]] < finish):
                self._advance(self.start[self.arriving[0]])
                self._arrive(self._pop())
            else:
                self._advance(finish)
                self._finish(soonest)
            self._cascade()

    def _share_out_waiting(self) -> None:
        for op in range(len(self.engine)):
            if self.engine[op] >= 0:
                self.first_waiting[self.engine[op] + 1] += 1
        for engine in range(1, len(self.first_waiting)):
            self.first_waiting[engine] += self.first_waiting[engine - 1]

    def _cascade(self) -> None:
        while self.resolved_count:
            self.resolved_count -= 1
            node = self.resolved[self.resolved_count]
            if self.op[node] >= 0 and self.engine[self.op[node]] >= 0:
                self._push(node)
            else:
                self.end[node] = self.start[node] + self.work[node]
                self._fire(node, True, True)

    def _fire(self, node: int, started: bool, ended: bool) -> None:
        for edge in range(self.first_edge[node], self.first_edge[node + 1]):
            if not self.active[edge] or not (started if self.from_start[edge] else ended):
                continue
            time = (self.start[node] if self.from_start[edge] else self.end[node]) + self.lag[edge]
            target = self.target[edge]
            if time > self.start[target]:
                self.start[target] = time
                self.because[target] = node
            self.unfired[target] -= 1
            if self.unfired[target] == 0:
                self.resolved[self.resolved_count] = target
                self.resolved_count += 1

    def _speed(self, node: int) -> float:
        engine = self.engine[self.op[node]]
        speed = 1.0 / self.load[engine] if self.load[engine] > 1.0 else 1.0
        if self.opposite[engine] >= 0 and self.users[self.opposite[engine]]:
            speed *= self.duplex_speed[engine]
        return speed

    def _advance(self, time: float) -> None:
        if time <= self.now:
            return
        for place in range(self.running_count):
            self.work_left[place] -= (time - self.now) * self._speed(self.running[place])
        self.now = time

    def _arrive(self, node: int) -> None:
        if self.skips_queue[self.op[node]]:
            self._begin(node, 0.0)
            if not self.waiting_count:
                return
        else:
            self._enqueue(self.engine[self.op[node]], node)
        self._admit(self.engine[self.op[node]], -1)

    def _begin(self, node: int, delay: float) -> None:
        op = self.op[node]
        engine = self.engine[op]
        self.slots_used[engine] += self.slots[op]
        self.load[engine] += self.share[op]
        self.users[engine] += 1
        self.running[self.running_count] = node
        self.work_left[self.running_count] = self.work[node] + delay
        self.running_count += 1
        self.start[node] = self.now + delay
        self._fire(node, True, False)

    def _finish(self, place: int) -> None:
        node = self.running[place]
        self.running_count -= 1
        self.running[place] = self.running[self.running_count]
        self.work_left[place] = self.work_left[self.running_count]
        op = self.op[node]
        engine = self.engine[op]
        self.users[engine] -= 1
        self.slots_used[engine] = self.slots_used[engine] - self.slots[op] if self.users[engine] else 0.0
        self.load[engine] = self.load[engine] - self.share[op] if self.users[engine] else 0.0
        self.end[node] = self.now if self.now > self.start[node] else self.start[node]
        self._fire(node, False, True)
        if self.waiting_count:
            self._cascade()
            self._admit(engine, node)

    def _admit(self, engine: int, freed_by: int) -> None:
        while self.queued[engine]:
            node = self.waiting[self.first_waiting[engine]]
            op = self.op[node]
            if self.users[engine] and self.slots_used[engine] + self.slots[op] > self.full:
                return
            if freed_by >= 0:
                if self._better_is_arriving(op, 0):
                    return
                self.because[node] = freed_by
            self._dequeue(engine)
            self._begin(node, self.turnaround[op] if freed_by >= 0 else 0.0)

    def _better_is_arriving(self, op: int, place: int) -> bool:
        """Searches the heap from `place` down. Whatever lies below a late arrival is later still."""
        if place >= self.arriving_count or self.start[self.arriving[place]] > self.now + self.turn_kept_ns:
            return False
        other = self.op[self.arriving[place]]
        if self.engine[other] == self.engine[op] and self.order[other] < self.order[op]:
            return True
        return self._better_is_arriving(op, 2 * place + 1) or self._better_is_arriving(op, 2 * place + 2)

    def _goes_first(self, node: int, other: int) -> bool:
        if self.order[self.op[node]] != self.order[self.op[other]]:
            first: bool = self.order[self.op[node]] < self.order[self.op[other]]
        else:
            first = node < other
        return first

    def _enqueue(self, engine: int, node: int) -> None:
        root, place = self.first_waiting[engine], self.queued[engine]
        self.queued[engine] += 1
        self.waiting_count += 1
        while place and self._goes_first(node, self.waiting[root + (place - 1) // 2]):
            self.waiting[root + place] = self.waiting[root + (place - 1) // 2]
            place = (place - 1) // 2
        self.waiting[root + place] = node

    def _dequeue(self, engine: int) -> None:
        self.queued[engine] -= 1
        self.waiting_count -= 1
        root, count = self.first_waiting[engine], self.queued[engine]
        last, place = self.waiting[root + count], 0
        while 2 * place + 1 < count:
            child = 2 * place + 1
            if child + 1 < count and self._goes_first(self.waiting[root + child + 1], self.waiting[root + child]):
                child += 1
            if not self._goes_first(self.waiting[root + child], last):
                break
            self.waiting[root + place] = self.waiting[root + child]
            place = child
        self.waiting[root + place] = last

    def _sooner(self, node: int, other: int) -> bool:
        if self.start[node] != self.start[other]:
            sooner: bool = self.start[node] < self.start[other]
        else:
            sooner = self.order[self.op[node]] < self.order[self.op[other]]
        return sooner

    def _push(self, node: int) -> None:
        place = self.arriving_count
        self.arriving_count += 1
        while place and self._sooner(node, self.arriving[(place - 1) // 2]):
            self.arriving[place] = self.arriving[(place - 1) // 2]
            place = (place - 1) // 2
        self.arriving[place] = node

    def _pop(self) -> int:
        first: int = self.arriving[0]
        self.arriving_count -= 1
        last = self.arriving[self.arriving_count]
        place = 0
        while 2 * place + 1 < self.arriving_count:
            child = 2 * place + 1
            if child + 1 < self.arriving_count and self._sooner(self.arriving[child + 1], self.arriving[child]):
                child += 1
            if not self._sooner(self.arriving[child], last):
                break
            self.arriving[place] = self.arriving[child]
            place = child
        self.arriving[place] = last
        return first


def _zeros(size: int, dtype: type) -> Any:
    return np.zeros(size, dtype).data
