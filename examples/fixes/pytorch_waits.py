"""Fixes to PyTorch's waits, launches and races."""

import time

import torch
from harness import case, spin
from with_torch import SHAPE, main, model, on_gpu, on_host, weights


def step(x):
    """Half a millisecond of Python, and then the model."""
    spin(0.5)
    return model(x)


@case("early-sync")
def keep_on_gpu():
    batches = on_gpu()

    def slow():
        total = 0
        for batch in batches:
            total += step(batch).mean().item()
        return [total]

    def fixed():
        # example: keep-on-gpu
        total = 0
        for batch in batches:
            loss = step(batch).mean()
            total += loss.detach()  # not loss.item()
        total = total.item()  # once, after the loop
        # end
        return [total]

    return slow, fixed


@case("early-sync")
def masked_mean():
    batches = on_gpu()

    def slow():
        means = []
        for batch in batches:
            x = step(batch)[0]
            mask = x > 0
            means.append(x[mask].mean())
        return means

    def fixed():
        means = []
        for batch in batches:
            x = step(batch)[0]
            mask = x > 0
            # example: masked-mean
            mean = x.where(mask, 0).sum() / mask.sum()  # x[mask].mean(), for a mask of x's shape
            # end
            means.append(mean)
        return means

    return slow, fixed


@case("early-sync")
def wait_once():
    batches = on_gpu()

    def slow():
        outputs = []
        for batch in batches:
            outputs.append(step(batch))
            torch.cuda.synchronize()
        return outputs

    def fixed():
        # example: wait-once
        outputs = [step(batch) for batch in batches]
        torch.cuda.synchronize()  # once, where the host needs the results
        # end
        return outputs

    return slow, fixed


@case("early-sync")
def event_timers():
    batches = on_gpu()

    def slow():
        times = []
        for batch in batches:
            output = step(batch)
            torch.cuda.synchronize()
            times.append(time.perf_counter())
        return [output]

    def fixed():
        # example: event-timers
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(batches) + 1)]
        marks[0].record()
        for i, batch in enumerate(batches):
            output = step(batch)
            marks[i + 1].record()  # in place of a wait and the host's clock
        marks[-1].synchronize()
        times_ms = [marks[i].elapsed_time(marks[i + 1]) for i in range(len(batches))]
        # end
        assert min(times_ms) > 0
        return [output]

    return slow, fixed


@case("broad-sync")
def event_edge():
    batches, producer, consumer = on_host(pinned=True), torch.cuda.Stream(), torch.cuda.Stream()

    def slow():
        outputs = []
        for batch in batches:
            with torch.cuda.stream(producer):
                x = batch.to("cuda", non_blocking=True)
            torch.cuda.synchronize()
            x.record_stream(consumer)
            with torch.cuda.stream(consumer):
                outputs.append(model(x))
        return outputs

    def fixed():
        outputs = []
        for batch in batches:
            with torch.cuda.stream(producer):
                x = batch.to("cuda", non_blocking=True)
            # example: event-edge
            consumer.wait_stream(producer)  # after the producer's work, before the consumer's
            x.record_stream(consumer)  # for each tensor that crosses
            # end
            with torch.cuda.stream(consumer):
                outputs.append(model(x))
        return outputs

    return slow, fixed


@case("stream-priority")
def priority():
    bulk, request = torch.ones(16 * SHAPE[0], SHAPE[1], device="cuda"), torch.ones(64, SHAPE[1], device="cuda")
    background, ordinary = torch.cuda.Stream(), torch.cuda.Stream()
    # example: priority
    urgent = torch.cuda.Stream(priority=-1)  # once; a lower number runs first
    # end

    def serve(stream):
        with torch.cuda.stream(background):
            batch = bulk @ weights
        with torch.cuda.stream(stream):
            answer = request * 2
        stream.synchronize()
        spin(3)
        return [batch[-1], answer]

    return lambda: serve(ordinary), lambda: serve(urgent)


@case("host-race", racy=True)
def wait_before_reading():
    x, result = torch.ones(SHAPE, device="cuda"), torch.zeros(SHAPE, pin_memory=True)

    def racy():
        result.copy_(x, non_blocking=True)
        float(result[-1, -1])

    def fixed():
        # example: wait-for-copy
        result.copy_(x, non_blocking=True)
        done = torch.cuda.current_stream().record_event()
        done.synchronize()  # before the host touches result
        # end
        assert float(result[-1, -1]) == 1

    return racy, fixed


@case("event-misuse", racy=True)
def record_first():
    x, producer, consumer = torch.zeros(SHAPE, device="cuda"), torch.cuda.Stream(), torch.cuda.Stream()
    done = torch.cuda.Event()
    done.record(producer)

    def racy():
        with torch.cuda.stream(producer):
            x.add_(1)
        consumer.wait_event(done)
        done.record(producer)
        with torch.cuda.stream(consumer):
            return x * 2

    def fixed():
        with torch.cuda.stream(producer):
            x.add_(1)
        # example: record-first
        done.record(producer)  # first
        consumer.wait_event(done)
        # end
        with torch.cuda.stream(consumer):
            return x * 2

    return racy, fixed


@case("event-misuse", racy=True)
def event_for_each():
    parts, producers = on_gpu()[:2], [torch.cuda.Stream(), torch.cuda.Stream()]
    consumer, done = torch.cuda.Stream(), torch.cuda.Event()

    def produce():
        for part, producer in zip(parts, producers, strict=True):
            with torch.cuda.stream(producer):
                part.add_(1)

    def consume():
        with torch.cuda.stream(consumer):
            return parts[0] + parts[1]

    def racy():
        produce()
        for producer in producers:
            done.record(producer)
        consumer.wait_event(done)
        return consume()

    def fixed():
        produce()
        # example: event-for-each
        for producer in producers:
            consumer.wait_stream(producer)  # makes an event of its own
        # end
        return consume()

    return racy, fixed


@case("buffer-lifetime", racy=True)
def record_stream():
    side, main_stream = torch.cuda.Stream(), torch.cuda.current_stream()

    def racy():
        tensor = torch.ones(SHAPE, device="cuda")
        side.wait_stream(main_stream)
        with torch.cuda.stream(side):
            output = tensor * 2
        del tensor
        return output, torch.zeros(SHAPE, device="cuda")

    def fixed():
        tensor = torch.ones(SHAPE, device="cuda")
        side.wait_stream(main_stream)
        with torch.cuda.stream(side):
            output = tensor * 2
        # example: keep-alive
        tensor.record_stream(side)  # the stream that uses it, before the tensor is dropped
        # end
        del tensor
        return output, torch.zeros(SHAPE, device="cuda")

    return racy, fixed


@case("launch-bound")
def graph():
    batch = torch.ones(4096, device="cuda")

    def step(x):
        for _ in range(40):
            x = x.sin() + 1
        return x

    # example: graph
    static_input, side = batch.clone(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):  # warm up
            step(static_input)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        static_output = step(static_input)
    # end

    def fixed():
        # example: graph
        static_input.copy_(batch)  # from here on, for each batch
        graph.replay()
        output = static_output.clone()  # the next replay overwrites it
        # end
        return [output]

    return lambda: [step(batch)], fixed


if __name__ == "__main__":
    main()
