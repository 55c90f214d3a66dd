"""Fixes to PyTorch's uploads and downloads."""

import torch
from harness import case, spin
from torch.utils.data import DataLoader
from with_torch import BATCHES, SHAPE, main, model, on_gpu, on_host


@case("pageable-copy", "blocking-copy")
def pinned_upload():
    batches = pageable = on_host()
    # example: pinned-upload
    batches = [batch.pin_memory() for batch in batches]  # once, before the loop
    # end

    def slow():
        return [model(batch.to("cuda")) for batch in pageable]

    def fixed():
        outputs = []
        # example: pinned-upload async-upload
        for batch in batches:
            x = batch.to("cuda", non_blocking=True)  # do not change batch before the next wait
            outputs.append(model(x))
        # end
        return outputs

    return slow, fixed


@case("pageable-copy", "blocking-copy")
def pinned_download():
    inputs = on_gpu()

    def slow():
        return [model(x).cpu() for x in inputs]

    def fixed():
        # example: pinned-download
        results = [model(x).to("cpu", non_blocking=True) for x in inputs]  # PyTorch pins each result
        torch.cuda.synchronize()  # before the host reads any of them
        # end
        return results

    return slow, fixed


@case("blocking-copy")
def async_download():
    inputs, results = on_gpu(), on_host(pinned=True)

    def step(x):
        spin(0.1)  # after longer, the advice would take the host to be using each result
        return model(x)

    def slow():
        for x, result in zip(inputs, results, strict=True):
            result.copy_(step(x))
        return results

    def fixed():
        # example: async-download
        for x, result in zip(inputs, results, strict=True):  # a pinned tensor for each result
            result.copy_(step(x), non_blocking=True)
        torch.cuda.synchronize()  # before the host reads any of them
        # end
        return results

    return slow, fixed


@case("pageable-copy", "blocking-copy")
def deferred_download():
    inputs, seen = on_gpu(), []

    def consume(result):
        seen.append(float(result[-1, -1]))
        spin(1)

    def slow():
        for x in inputs:
            consume(model(x).cpu())
        return [seen[-BATCHES:]]

    # example: deferred-download
    def finish(result, done):
        done.synchronize()
        consume(result)

    # end

    def fixed():
        # example: deferred-download
        previous = None
        for x in inputs:
            result = model(x).to("cpu", non_blocking=True)  # PyTorch pins the result
            done = torch.cuda.current_stream().record_event()
            if previous:
                finish(*previous)  # while the GPU works on x
            previous = result, done
        finish(*previous)
        # end
        return [seen[-BATCHES:]]

    return slow, fixed


@case("pageable-copy", "blocking-copy")
def upload_ring():
    pageable = torch.empty(SHAPE)

    def produce(i, out):
        out.fill_(i)

    def slow():
        outputs = []
        for i in range(BATCHES):
            produce(i, out=pageable)
            outputs.append(model(pageable.to("cuda")))
        return outputs

    # example: upload-ring
    ring = [(torch.empty(SHAPE, pin_memory=True), torch.cuda.Event()) for _ in range(2)]  # once
    # end

    def fixed():
        outputs = []
        # example: upload-ring
        for i in range(BATCHES):
            host, uploaded = ring[i % 2]
            uploaded.synchronize()  # its last upload has left
            produce(i, out=host)
            x = host.to("cuda", non_blocking=True)
            uploaded.record()
            outputs.append(model(x))
        # end
        return outputs

    return slow, fixed


@case("blocking-copy")
def constant():
    inputs = on_gpu()

    def slow():
        outputs = []
        for x in inputs:
            scale = torch.tensor([0.5], device="cuda")
            spin(0.3)
            outputs.append(model(x) * scale)
        return outputs

    # example: constant
    scale = torch.tensor([0.5], device="cuda")  # once, before the loop; in a module, register_buffer
    # end

    def fixed():
        outputs = []
        for x in inputs:
            spin(0.3)
            outputs.append(model(x) * scale)
        return outputs

    return slow, fixed


@case("single-stream")
def side_upload():
    batches = on_host(pinned=True)

    def slow():
        return [model(batch.to("cuda", non_blocking=True)) for batch in batches]

    # example: side-upload
    side, compute = torch.cuda.Stream(), torch.cuda.current_stream()  # once
    # end

    def fixed():
        outputs = []
        # example: side-upload
        for batch in batches:  # pinned
            with torch.cuda.stream(side):
                x = batch.to("cuda", non_blocking=True)
            compute.wait_stream(side)
            x.record_stream(compute)
            outputs.append(model(x))
        # end
        return outputs

    return slow, fixed


@case("single-stream")
def side_download():
    inputs = on_gpu()

    def slow():
        results = [model(x).to("cpu", non_blocking=True) for x in inputs]
        torch.cuda.synchronize()
        return results

    # example: side-download
    side, compute = torch.cuda.Stream(), torch.cuda.current_stream()  # once
    # end

    def fixed():
        results = []
        # example: side-download
        for x in inputs:
            y = model(x)
            side.wait_stream(compute)
            with torch.cuda.stream(side):
                results.append(y.to("cpu", non_blocking=True))
            y.record_stream(side)
        side.synchronize()  # before the host reads any result
        # end
        return results

    return slow, fixed


@case("single-stream")
def stream_per_chunk():
    chunks = on_host(pinned=True)

    def slow():
        results = [model(chunk.to("cuda", non_blocking=True)).to("cpu", non_blocking=True) for chunk in chunks]
        torch.cuda.synchronize()
        return results

    # example: stream-per-chunk
    streams = [torch.cuda.Stream() for _ in range(3)]  # once
    # end

    def fixed():
        results = []
        # example: stream-per-chunk
        torch.cuda.synchronize()  # the weights are ready for every stream
        for i, chunk in enumerate(chunks):  # pinned
            with torch.cuda.stream(streams[i % 3]):
                y = model(chunk.to("cuda", non_blocking=True))
                results.append(y.to("cpu", non_blocking=True))
        torch.cuda.synchronize()  # before the host reads any result
        # end
        return results

    return slow, fixed


@case("tiny-chunks")
def merged_chunks():
    host = torch.arange(64 * 1024.0).reshape(64, 1024).pin_memory()
    on_device = torch.empty_like(host, device="cuda")
    pairs = list(zip(on_device, host, strict=True))

    def slow():
        for row, source in pairs:
            row.copy_(source, non_blocking=True)
        return [on_device]

    def fixed():
        # example: merged-chunks
        rows = host.to("cuda", non_blocking=True)  # one pinned tensor holds every row; index it on the GPU
        # end
        return [rows]

    return slow, fixed


@case("pageable-copy", own_loop=True, steps=8)
def loader_pinning():
    rows = [torch.full((128, SHAPE[1]), i / 100) for i in range(16)]

    def training(steps):
        """A dataset that lasts for all steps, and a step that ends with its work done."""

        def step(x):
            for _ in range(12):
                x = model(x)
            torch.cuda.synchronize()  # overlapcheck: ignore
            steps.begin()
            return x

        return rows * steps.total, step

    def slow(steps):
        dataset, step = training(steps)
        for batch in DataLoader(dataset, batch_size=16, num_workers=4):
            output = step(batch.to("cuda"))
        return [output]

    def fixed(steps):
        dataset, step = training(steps)
        # example: loader-pinning
        for batch in DataLoader(dataset, batch_size=16, num_workers=4, pin_memory=True):
            output = step(batch.to("cuda", non_blocking=True))
        # end
        return [output]

    return slow, fixed


if __name__ == "__main__":
    main()
