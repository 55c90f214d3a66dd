"""A stand-in with the shape of PyCUDA's extension module, and the state that the stand-in driver reads."""

streams = {}
pinned = set()
sticky_error = 0
