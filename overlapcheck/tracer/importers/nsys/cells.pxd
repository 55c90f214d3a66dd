import cython

@cython.locals(row=Py_ssize_t, base=Py_ssize_t, size=Py_ssize_t)
cpdef bint decode(
    const unsigned char[::1] pages, Py_ssize_t page_size, Py_ssize_t usable, const int[::1] slots,
    long long[::1] values, unsigned char[::1] present, Py_ssize_t rows
)

@cython.locals(
    cells=Py_ssize_t, cell=Py_ssize_t, at=Py_ssize_t, payload=Py_ssize_t, last_of_id=Py_ssize_t, end=Py_ssize_t,
    header=Py_ssize_t, spills_over=bint, body=Py_ssize_t, column=Py_ssize_t, form=int, width=int, byte=int,
    value=cython.longlong
)
cdef Py_ssize_t _decode_page(
    const unsigned char[::1] pages, Py_ssize_t base, Py_ssize_t usable, const int[::1] slots,
    long long[::1] values, unsigned char[::1] present, Py_ssize_t rows, Py_ssize_t row
) noexcept nogil

cdef int _width(int form) noexcept nogil
