import cython

@cython.locals(edge=Py_ssize_t, value=double)
cpdef void carry_forward(const int[::1] source, const int[::1] target, const double[::1] own, double[::1] seen)

@cython.locals(edge=Py_ssize_t, value=double)
cpdef void carry_backward(const int[::1] source, const int[::1] target, const double[::1] own, double[::1] seen)

@cython.locals(length=Py_ssize_t)
cpdef Py_ssize_t follow(const int[::1] links, int node, int[::1] path)
