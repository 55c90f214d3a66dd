import numpy as np

from overlapcheck.analyzers.replay.simulation import Simulation


def test_each_engine_serves_a_long_queue_in_order():
    count, engines = 500, 3
    random = np.random.default_rng(0)
    engine, order = random.integers(engines, size=count, dtype=np.int32), random.permutation(count).astype(float)
    start, ones, nothing = np.zeros(count), np.ones(count), np.zeros(0, np.uint8)
    start[random.permutation(count)] = np.linspace(0, 0.5, count)  # all arrive, in disorder, while the first ones run
    arrays = {
        "first_edge": np.zeros(count + 1, np.int32),
        "target": np.zeros(0, np.int32),
        "lag": np.zeros(0, np.float32),
        "from_start": nothing,
        "active": nothing,
        "work": ones,
        "op": np.arange(count, dtype=np.int32),
        "engine": engine,
        "slots": ones,
        "share": ones,
        "skips_queue": np.zeros(count, np.uint8),
        "turnaround": np.zeros(count),
        "order": order,
        "opposite": np.full(engines, -1, np.int32),
        "duplex_speed": np.ones(engines),
        "start": start,
        "end": np.zeros(count),
        "because": np.full(count, -1, np.int32),
    }
    Simulation({name: array.data for name, array in arrays.items()}, 1.0, 0.0).run()
    for each in range(engines):
        served = np.flatnonzero(engine == each)[np.argsort(start[engine == each])]
        assert np.allclose(np.diff(start[served]), 1)
        assert (np.diff(order[served[1:]]) > 0).all()
