#include "stacks/samples.h"

#include <unistd.h>

#include "base/spool.h"

enum { MOST_THREADS = 2048 };
/* Two samples share the time between them, unless the sampler was kept from running for this long. */
#define LONGEST_SHARED_NS UINT64_C(100000000)
#define FIRST_SAMPLE_NS UINT64_C(1000000) /* so that a thread which is seen only once counts too */

static SampledThread threads[MOST_THREADS];
static size_t thread_count;

uint64_t samples_node(uint64_t parent, uint64_t file, uint64_t function, int64_t position, bool native) {
    uint64_t id = hash_step(hash_step(hash_step(hash_step(RECORD_NODE, parent), file), function), (uint64_t)position);
    NodeRecord record = {id | 1, parent, file, function, position, native, 0};
    if (spool_first_use(record.id)) SPOOL(record);
    return record.id;
}

SampledThread *samples_thread(pid_t pid, pid_t tid) {
    for (size_t i = 0; i < thread_count; i++)
        if (threads[i].tid == tid && threads[i].pid == pid) return &threads[i];
    if (thread_count == MOST_THREADS) return NULL;
    threads[thread_count] = (SampledThread){.pid = pid, .tid = tid};
    return &threads[thread_count++];
}

static void write_run(SampledThread *thread, uint64_t end_ns) {
    SampleRecord record = {
        .start_ns = thread->start_ns,
        .end_ns = end_ns,
        .node = thread->latest.node,
        .child = thread->pid == getpid() ? 0 : (uint32_t)thread->pid,
        .tid = (uint32_t)thread->tid,
        .state = (uint8_t)thread->latest.state,
        .holds_gil = thread->latest.holds_gil,
    };
    if (end_ns > thread->start_ns) SPOOL(record);
    thread->start_ns = end_ns;
}

static bool was_waiting(const SampledThread *thread) {
    return thread->seen_ns && thread->latest.state != THREAD_RUNNING;
}

bool samples_still_waits(SampledThread *thread, uint64_t used_ns, uint64_t now) {
    bool still = was_waiting(thread) && used_ns && used_ns == thread->used_ns;
    thread->used_ns = used_ns;
    if (still) thread->seen_ns = now;
    return still;
}

void samples_add(SampledThread *thread, Sample sample, uint64_t now) {
    if (now <= thread->seen_ns) return;
    const Sample *latest = &thread->latest;
    if (!thread->seen_ns || now - thread->seen_ns > LONGEST_SHARED_NS) {
        write_run(thread, thread->seen_ns);
        thread->start_ns = now - FIRST_SAMPLE_NS;
    } else if (sample.node != latest->node || sample.state != latest->state || sample.holds_gil != latest->holds_gil) {
        write_run(thread, thread->seen_ns + (now - thread->seen_ns) / 2);
    }
    thread->latest = sample, thread->seen_ns = now;
}

void samples_repeat(pid_t pid, uint64_t since_ns, uint64_t now) {
    for (size_t i = 0; i < thread_count; i++)
        if (threads[i].pid == pid && threads[i].seen_ns >= since_ns) samples_add(&threads[i], threads[i].latest, now);
}

bool samples_extend_process(pid_t pid, uint64_t now) {
    bool any = false;
    for (size_t i = 0; i < thread_count; i++) {
        if (threads[i].pid != pid) continue;
        if (!was_waiting(&threads[i])) return false;
        any = true;
    }
    for (size_t i = 0; i < thread_count; i++)
        if (threads[i].pid == pid) threads[i].seen_ns = now;
    return any;
}

void samples_flush(uint64_t alive_ns) {
    for (size_t i = 0; i < thread_count;) {
        write_run(&threads[i], threads[i].seen_ns);
        if (threads[i].seen_ns < alive_ns) threads[i] = threads[--thread_count];
        else i++;
    }
}
