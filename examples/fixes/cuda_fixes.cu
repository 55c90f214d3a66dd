// Fixes for CUDA C++ programs. Build with: nvcc -std=c++17 -g -arch=native cuda_fixes.cu -o cuda_fixes
#include <array>
#include <cstring>
#include <future>

#include "harness.cuh"
#include "relax.cu"

constexpr int n = 1 << 22, chunks = 6;
constexpr size_t bytes = n * sizeof(float);
constexpr bool timed = false, racy = true;
constexpr auto up = cudaMemcpyHostToDevice, down = cudaMemcpyDeviceToHost;

static void work(const float *x, float *y, cudaStream_t stream, int count = n, int rounds = 5000) {
    relax<<<(count + 255) / 256, 256, 0, stream>>>(x, y, count, rounds);
}

static void produce(int i, float *host) { memset(host, 64 + i, bytes); }

static Results on_host(bool pinned, int count = chunks) {
    Results buffers(count);
    for (int i = 0; i < count; i++) {
        if (pinned) cudaMallocHost(&buffers[i], bytes);
        else buffers[i] = new float[n];
        produce(i, buffers[i]);
    }
    return buffers;
}

static Results on_gpu(int count = chunks, size_t size = bytes) {
    Results buffers(count);
    for (int i = 0; i < count; i++) {
        cudaMalloc(&buffers[i], size);
        cudaMemset(buffers[i], 64 + i, size);
    }
    return buffers;
}

static std::vector<cudaStream_t> new_streams(int count, unsigned flags = cudaStreamNonBlocking) {
    std::vector<cudaStream_t> streams(count);
    for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, flags);
    return streams;
}

static cudaEvent_t new_event() {
    cudaEvent_t event;
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    return event;
}

// Uploads, works on and downloads one chunk.
struct Pipeline {
    Results inputs = on_host(true), buffers = on_gpu(), results = on_host(true);
    void operator()(int i, cudaStream_t stream) const {
        cudaMemcpyAsync(buffers[i], inputs[i], bytes, up, stream);
        work(buffers[i], buffers[i], stream);
        cudaMemcpyAsync(results[i], buffers[i], bytes, down, stream);
    }
};

CASE(pinned_upload, timed, "pageable-copy", "blocking-copy") {
    Results pageable = on_host(false), x = on_gpu(), host(chunks);
    cudaStream_t stream = new_streams(1)[0];
    // example: pinned-upload
    for (int i = 0; i < chunks; i++) cudaMallocHost(&host[i], bytes);  // once, before the loop
    // end
    for (int i = 0; i < chunks; i++) produce(i, host[i]);
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) {
            cudaMemcpy(x[i], pageable[i], bytes, up);
            work(x[i], x[i], 0);
        }
        return x;
    };
    auto fixed = [=] {
        // example: pinned-upload async-upload
        for (int i = 0; i < chunks; i++) {  // do not change host[i] before the next wait
            cudaMemcpyAsync(x[i], host[i], bytes, cudaMemcpyHostToDevice, stream);
            work(x[i], x[i], stream);
        }
        // end
        return x;
    };
    return {slow, fixed};
}

CASE(pinned_download, timed, "pageable-copy") {
    Results pageable = on_host(false), x = on_gpu(), y = on_gpu(), host(chunks);
    cudaStream_t stream = new_streams(1)[0];
    // example: pinned-download
    for (int i = 0; i < chunks; i++) cudaMallocHost(&host[i], bytes);  // once, before the loop
    // end
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) {
            work(x[i], y[i], stream);
            cudaMemcpyAsync(pageable[i], y[i], bytes, down, stream);
        }
        return pageable;
    };
    auto fixed = [=] {
        // example: pinned-download async-download
        for (int i = 0; i < chunks; i++) {
            work(x[i], y[i], stream);
            cudaMemcpyAsync(host[i], y[i], bytes, cudaMemcpyDeviceToHost, stream);
        }
        cudaStreamSynchronize(stream);  // before the host reads any result
        // end
        return host;
    };
    return {slow, fixed};
}

CASE(deferred_download, timed, "early-sync") {
    Results x = on_gpu(), ring = on_host(true, 2), seen = on_host(false);
    float *y = on_gpu(1)[0];
    cudaStream_t stream = new_streams(1)[0];
    std::array done = {new_event(), new_event()};
    auto consume = [=](int i, const float *result) { *seen[i] = *result, spin(1); };
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) {
            work(x[i], y, stream);
            cudaMemcpyAsync(ring[0], y, bytes, down, stream);
            cudaStreamSynchronize(stream);
            consume(i, ring[0]);
        }
        return seen;
    };
    auto fixed = [=] {
        // example: deferred-download
        for (int i = 0; i <= chunks; i++) {  // two pinned buffers, and an event for each
            if (i < chunks) {
                work(x[i], y, stream);
                cudaMemcpyAsync(ring[i % 2], y, bytes, cudaMemcpyDeviceToHost, stream);
                cudaEventRecord(done[i % 2], stream);
            }
            if (i > 0) {
                cudaEventSynchronize(done[(i - 1) % 2]);
                consume(i - 1, ring[(i - 1) % 2]);  // while the GPU works on chunk i
            }
        }
        // end
        return seen;
    };
    return {slow, fixed};
}

CASE(upload_ring, timed, "pageable-copy") {
    Results x = on_gpu(), ring = on_host(true, 2);
    float *pageable = on_host(false, 1)[0];
    cudaStream_t stream = new_streams(1)[0];
    std::array uploaded = {new_event(), new_event()};
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) {
            produce(i, pageable);
            cudaMemcpyAsync(x[i], pageable, bytes, up, stream);
            work(x[i], x[i], stream);
        }
        return x;
    };
    auto fixed = [=] {
        // example: upload-ring
        for (int i = 0; i < chunks; i++) {          // two pinned buffers, and an event for each
            cudaEventSynchronize(uploaded[i % 2]);  // this buffer's last upload has left
            produce(i, ring[i % 2]);
            cudaMemcpyAsync(x[i], ring[i % 2], bytes, cudaMemcpyHostToDevice, stream);
            cudaEventRecord(uploaded[i % 2], stream);
            work(x[i], x[i], stream);
        }
        // end
        return x;
    };
    return {slow, fixed};
}

CASE(keep_on_gpu, timed, "early-sync") {
    Results x = on_gpu(), results;
    float *value = on_gpu(1)[0], *values = on_host(true, 1)[0];
    for (int i = 0; i < chunks; i++) results.push_back(&values[i]);
    cudaStream_t stream = new_streams(1)[0];
    auto step = [=](int i) { spin(0.5), work(x[i], value, stream); };
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) {
            step(i);
            cudaMemcpyAsync(&values[i], value, sizeof(float), down, stream);
            cudaStreamSynchronize(stream);
        }
        return results;
    };
    auto fixed = [=] {
        // example: keep-on-gpu
        for (int i = 0; i < chunks; i++) {  // values is pinned, with a slot for each
            step(i);
            cudaMemcpyAsync(&values[i], value, sizeof(float), cudaMemcpyDeviceToHost, stream);
        }
        cudaStreamSynchronize(stream);  // before the host reads any value
        // end
        return results;
    };
    return {slow, fixed};
}

CASE(wait_once, timed, "early-sync") {
    Pipeline submit;
    auto streams = new_streams(chunks);
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) submit(i, streams[i]), cudaStreamSynchronize(streams[i]);
        return submit.results;
    };
    auto fixed = [=] {
        // example: wait-once
        for (int i = 0; i < chunks; i++) submit(i, streams[i]);
        cudaDeviceSynchronize();  // once, where the host needs the results
        // end
        return submit.results;
    };
    return {slow, fixed};
}

CASE(stream_per_chunk, timed, "single-stream") {
    Pipeline submit;
    cudaStream_t only = new_streams(1)[0];
    // example: stream-per-chunk
    cudaStream_t streams[3];
    for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);  // once
    // end
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) submit(i, only);
        return submit.results;
    };
    auto fixed = [=] {
        // example: stream-per-chunk
        cudaDeviceSynchronize();                                     // shared inputs are ready for every stream
        for (int i = 0; i < chunks; i++) submit(i, streams[i % 3]);  // each chunk on buffers of its own
        cudaDeviceSynchronize();                                     // before the host reads any result
        // end
        return submit.results;
    };
    return {slow, fixed};
}

CASE(event_edge, timed, "broad-sync") {
    Results host = on_host(true), x = on_gpu();
    cudaStream_t producer = new_streams(1)[0], consumer = new_streams(1)[0];
    cudaEvent_t done = new_event();
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) {
            spin(0.7);
            cudaMemcpyAsync(x[i], host[i], bytes, up, producer);
            cudaDeviceSynchronize();
            work(x[i], x[i], consumer);
        }
        return x;
    };
    auto fixed = [=] {
        for (int i = 0; i < chunks; i++) {
            spin(0.7);
            cudaMemcpyAsync(x[i], host[i], bytes, up, producer);
            // example: event-edge record-first
            cudaEventRecord(done, producer);      // first, after the producer's work
            cudaStreamWaitEvent(consumer, done);  // before the consumer's
            // end
            work(x[i], x[i], consumer);
        }
        return x;
    };
    return {slow, fixed};
}

CASE(merged_chunks, timed, "tiny-chunks") {
    constexpr int rows = 256, columns = 1024;
    float *host = on_host(true, 2)[1], *x = on_gpu(1)[0];
    cudaStream_t stream = new_streams(1)[0];
    auto slow = [=] {
        for (int i = 0; i < rows * columns; i += columns) cudaMemcpyAsync(x + i, host + i, 4 * columns, up, stream);
        return Results{x, x + rows * columns - 1};
    };
    auto fixed = [=] {
        // example: merged-chunks
        // One pinned buffer holds every row.
        cudaMemcpyAsync(x, host, rows * columns * sizeof(float), cudaMemcpyHostToDevice, stream);
        // end
        return Results{x, x + rows * columns - 1};
    };
    return {slow, fixed};
}

CASE(own_stream, timed, "default-stream-barrier") {
    Pipeline submit;
    Results flags = on_gpu(chunks, 4096);
    auto streams = new_streams(chunks, cudaStreamDefault);
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) cudaMemset(flags[i], 0, sizeof(float)), submit(i, streams[i]);
        return submit.results;
    };
    auto fixed = [=] {
        for (int i = 0; i < chunks; i++) {
            // example: own-stream-memset
            cudaMemsetAsync(flags[i], 0, sizeof(float), streams[i]);  // the stream of this chunk's other work
            // end
            submit(i, streams[i]);
        }
        return submit.results;
    };
    return {slow, fixed};
}

CASE(scratch_pool, timed, "implicit-sync") {
    Pipeline submit;
    auto streams = new_streams(chunks);
    auto use = [=](int i, float *scratch) { cudaMemsetAsync(scratch, 0, 4096, streams[i]), submit(i, streams[i]); };
    // example: scratch-pool
    cudaMemPool_t pool;  // once: the pool keeps its memory across waits
    uint64_t keep = UINT64_MAX;
    cudaDeviceGetDefaultMemPool(&pool, 0);
    cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep);
    // end
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) {
            float *scratch;
            cudaMalloc(&scratch, bytes), use(i, scratch), cudaFree(scratch);
        }
        return submit.results;
    };
    auto fixed = [=] {
        // example: scratch-pool
        for (int i = 0; i < chunks; i++) {
            float *scratch;
            cudaMallocAsync(&scratch, bytes, streams[i]);
            use(i, scratch);  // on streams[i] only
            cudaFreeAsync(scratch, streams[i]);
        }
        // end
        return submit.results;
    };
    return {slow, fixed};
}

CASE(priority, timed, "stream-priority") {
    Results bulk = on_gpu(2, 8 * bytes), request = on_gpu(2);
    cudaStream_t background = new_streams(1)[0], ordinary = new_streams(1)[0];
    // example: priority
    int least, greatest;
    cudaDeviceGetStreamPriorityRange(&least, &greatest);
    cudaStream_t urgent;
    cudaStreamCreateWithPriority(&urgent, cudaStreamNonBlocking, greatest);
    // end
    auto serve = [=](cudaStream_t stream) {
        work(bulk[0], bulk[1], background, 8 * n);
        work(request[0], request[1], stream, 1 << 16);
        cudaStreamSynchronize(stream);
        spin(3);
        return Results{bulk[1], request[1]};
    };
    return {[=] { return serve(ordinary); }, [=] { return serve(urgent); }};
}

static void post_process(void *result) { *static_cast<float *>(result) += 1, spin(2); }

CASE(host_threads, timed, "host-callback") {
    Pipeline submit;
    Results results = submit.results;
    auto streams = new_streams(chunks);
    std::vector<cudaEvent_t> done;
    for (int i = 0; i < chunks; i++) done.push_back(new_event());
    auto slow = [=] {
        for (int i = 0; i < chunks; i++) submit(i, streams[i]), cudaLaunchHostFunc(streams[i], post_process, results[i]);
        return results;
    };
    auto fixed = [=] {
        // example: host-threads
        std::vector<std::future<void>> finished;
        for (int i = 0; i < chunks; i++) {
            submit(i, streams[i]);
            cudaEventRecord(done[i], streams[i]);  // in place of cudaLaunchHostFunc
            finished.push_back(std::async(std::launch::async, [&, i] {
                cudaEventSynchronize(done[i]);
                post_process(results[i]);  // launch here whatever must follow it
            }));
        }
        for (auto &each : finished) each.get();
        // end
        return results;
    };
    return {slow, fixed};
}

CASE(wait_before_reading, racy, "host-race") {
    float *x = on_gpu(1)[0], *result = on_host(true, 1)[0], *seen = new float;
    cudaStream_t stream = new_streams(1)[0];
    cudaEvent_t done = new_event();
    auto with_race = [=] {
        cudaMemcpyAsync(result, x, bytes, down, stream);
        *seen = result[n - 1];
        return Results{};
    };
    auto fixed = [=] {
        // example: wait-for-copy
        cudaMemcpyAsync(result, x, bytes, cudaMemcpyDeviceToHost, stream);
        cudaEventRecord(done, stream);
        cudaEventSynchronize(done);  // before the host touches result
        // end
        *seen = result[n - 1];
        return Results{};
    };
    return {with_race, fixed};
}

CASE(event_for_each, racy, "event-misuse") {
    Results host = on_host(true, 2), parts = on_gpu(2);
    auto producers = new_streams(2);
    cudaStream_t consumer = new_streams(1)[0];
    std::array done = {new_event(), new_event()};
    auto send = [=] {
        for (int i = 0; i < 2; i++) cudaMemcpyAsync(parts[i], host[i], bytes, up, producers[i]);
    };
    auto with_race = [=] {
        send();
        for (auto producer : producers) cudaEventRecord(done[0], producer);
        cudaStreamWaitEvent(consumer, done[0]);
        work(parts[0], parts[1], consumer, n, 1);
        return Results{};
    };
    auto fixed = [=] {
        send();
        // example: event-for-each
        for (size_t i = 0; i < producers.size(); i++) {
            cudaEventRecord(done[i], producers[i]);
            cudaStreamWaitEvent(consumer, done[i]);
        }
        // end
        work(parts[0], parts[1], consumer, n, 1);
        return Results{};
    };
    return {with_race, fixed};
}

CASE(wait_before_freeing, racy, "buffer-lifetime") {
    float *y = on_gpu(1)[0];
    cudaStream_t owner = new_streams(1)[0], user = new_streams(1)[0];
    cudaEvent_t ready = new_event(), done = new_event();
    auto used = [=] {
        float *x;
        cudaMallocAsync(&x, bytes, owner), cudaMemsetAsync(x, 0, bytes, owner);
        cudaEventRecord(ready, owner), cudaStreamWaitEvent(user, ready);
        work(x, y, user, n, 1);
        return x;
    };
    auto with_race = [=] {
        cudaFreeAsync(used(), owner);
        return Results{};
    };
    auto fixed = [=] {
        float *x = used();
        // example: keep-alive
        cudaEventRecord(done, user);
        cudaStreamWaitEvent(owner, done);
        cudaFreeAsync(x, owner);
        // end
        return Results{};
    };
    return {with_race, fixed};
}

CASE(graph_replay, timed, "launch-bound") {
    Results x = on_gpu(2, 4096);
    cudaStream_t stream = new_streams(1)[0];
    auto launch_all = [=](cudaStream_t on) {
        work(x[0], x[1], on, 1024, 1);
        for (int i = 0; i < 80; i++) spin(0.005), work(x[1], x[1], on, 1024, 1);
    };
    // example: graph
    cudaGraph_t graph;  // once; it keeps the buffers and arguments that it is captured with
    cudaGraphExec_t launchable;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);  // not the default stream
    launch_all(stream);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&launchable, graph);
    // end
    auto fixed = [=] {
        // example: graph
        cudaGraphLaunch(launchable, stream);  // from here on, in place of launch_all
        // end
        return Results{x[1]};
    };
    return {[=] { return launch_all(stream), Results{x[1]}; }, fixed};
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
