import cython

@cython.final
cdef class Simulation:
    cdef const int[::1] first_edge, target, op, engine, opposite
    cdef const float[::1] lag
    cdef const double[::1] work, slots, share, turnaround, order, duplex_speed
    cdef const unsigned char[::1] from_start, active, skips_queue
    cdef double[::1] start, end, work_left, slots_used, load
    cdef int[::1] because, unfired, resolved, arriving, waiting, first_waiting, queued, running, users
    cdef int resolved_count, arriving_count, waiting_count, running_count
    cdef double now, never, full, turn_kept_ns

    @cython.locals(edge=int, node=int, soonest=int, place=int, finish=double, time=double)
    cdef void _run(self) noexcept nogil

    @cython.locals(op=int, engine=int)
    cdef void _share_out_waiting(self) noexcept nogil

    @cython.locals(node=int)
    cdef void _cascade(self) noexcept nogil

    @cython.locals(edge=int, target=int, time=double)
    cdef void _fire(self, int node, bint started, bint ended) noexcept nogil

    @cython.locals(engine=int, speed=double)
    cdef double _speed(self, int node) noexcept nogil

    @cython.locals(place=int)
    cdef void _advance(self, double time) noexcept nogil

    cdef void _arrive(self, int node) noexcept nogil

    @cython.locals(op=int, engine=int)
    cdef void _begin(self, int node, double delay) noexcept nogil

    @cython.locals(node=int, op=int, engine=int)
    cdef void _finish(self, int place) noexcept nogil

    @cython.locals(op=int, node=int)
    cdef void _admit(self, int engine, int freed_by) noexcept nogil

    @cython.locals(other=int)
    cdef bint _better_is_arriving(self, int op, int place) noexcept nogil

    @cython.locals(first=bint)
    cdef bint _goes_first(self, int node, int other) noexcept nogil

    @cython.locals(root=int, place=int)
    cdef void _enqueue(self, int engine, int node) noexcept nogil

    @cython.locals(root=int, count=int, last=int, place=int, child=int)
    cdef void _dequeue(self, int engine) noexcept nogil

    @cython.locals(sooner=bint)
    cdef bint _sooner(self, int node, int other) noexcept nogil

    @cython.locals(place=int)
    cdef void _push(self, int node) noexcept nogil

    @cython.locals(first=int, last=int, place=int, child=int)
    cdef int _pop(self) noexcept nogil
