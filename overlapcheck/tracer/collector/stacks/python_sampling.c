/* A running thread changes its frames while they are read. A stack counts only if every frame has a code object and an
 * instruction within it, and the chain ends where the interpreter began. Otherwise it is torn, and is read again. */
#include "stacks/python_sampling.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/spool.h"
#include "stacks/peek.h"
#include "stacks/python_layout.h"
#include "stacks/python_places.h"
#include "stacks/samples.h"
#include "stacks/tasks.h"

enum {
    MOST_THREADS = 512,
    MOST_CHILDREN = 256,
    FRAME_BYTES = 104,    /* enough for the fields that are read */
    LONGEST_CHAIN = 4096, /* of frames, beyond which it is taken for a cycle */
    READS_OF_A_STACK = 4,
    SEARCHES_FOR_PYTHON = 20, /* a child may run a shell or a launcher before it becomes Python */
    PTHREAD_BYTES = 1024,
};

typedef struct {
    pid_t pid;
    bool readable;
    uintptr_t shift; /* from the interpreter's addresses in this process to those in that one */
    int searches;
    uint64_t used_ns;
} Process;

static Process own, children[MOST_CHILDREN];
static size_t child_count;
static uintptr_t tid_offset; /* within the C library's structure for a thread */
static struct {
    char path[PATH_MAX];
    uintptr_t start;
} binary; /* the executable or library that holds the interpreter */

typedef struct {
    size_t depth;
    uintptr_t code[DEEPEST_PYTHON], instruction[DEEPEST_PYTHON];
} Chain;

/* Keeps the innermost frames of a stack that is too deep. */
static bool read_chain(uintptr_t thread, Chain *chain) {
    const PythonLayout *layout = python.layout;
    uintptr_t frame;
    chain->depth = 0;
    if (!peek(thread + (uintptr_t)layout->thread.frame, &frame, sizeof frame)) return false;
    if (layout->thread.cframe_frame != ABSENT && !peek(frame + (uintptr_t)layout->thread.cframe_frame, &frame, 8))
        return false;
    bool ends_in_shim = true;
    for (int steps = 0; frame && chain->depth < DEEPEST_PYTHON; steps++) {
        _Alignas(8) char fields[FRAME_BYTES];
        size_t needed = layout->frame.owner == ABSENT ? sizeof fields : (size_t)layout->frame.owner + 1;
        if (steps == LONGEST_CHAIN || !peek(frame, fields, needed)) return false;
        frame = FIELD(uintptr_t, fields, layout->frame.previous);
        ends_in_shim = layout->frame.owner != ABSENT && fields[layout->frame.owner] >= FIRST_SHIM_OWNER;
        if (ends_in_shim) continue;
        chain->code[chain->depth] = untagged(FIELD(uintptr_t, fields, layout->frame.code));
        chain->instruction[chain->depth++] = FIELD(uintptr_t, fields, layout->frame.instruction);
    }
    return frame || ends_in_shim || layout->minor < 12;
}

/* 0 for a torn stack. */
static uint64_t write_chain(const Process *process, const Chain *chain) {
    static _Alignas(8) char heads[DEEPEST_PYTHON][CODE_HEAD_BYTES];
    static PythonPlace places[DEEPEST_PYTHON];
    int bytecode = python.layout->code.bytecode;
    if (!peek_each(chain->code, chain->depth, heads, CODE_HEAD_BYTES)) return 0;
    for (size_t i = 0; i < chain->depth; i++) {
        if (FIELD(uintptr_t, heads[i], OBJECT_TYPE) != python.code_type + process->shift) return 0;
        int64_t offset = bytecode == ABSENT ? 2 * (int64_t)(int32_t)chain->instruction[i]
                                            : (int64_t)(chain->instruction[i] - chain->code[i] - (uintptr_t)bytecode);
        bool not_begun = offset == -2;
        bool outside = offset < 0 || (bytecode != ABSENT && offset / 2 >= FIELD(int64_t, heads[i], OBJECT_LENGTH));
        if (outside && !not_begun) return 0;
        const PythonPlace *place = python_place((uint64_t)process->pid, chain->code[i], heads[i], (int)offset);
        if (!place) return 0;
        places[i] = *place;
    }
    uint64_t node = 0;
    for (size_t i = chain->depth; i-- > 0;)
        node = samples_node(node, places[i].file, places[i].function, places[i].line, false);
    return node;
}

/* False if the thread runs no Python code. */
static bool read_stack(const Process *process, uintptr_t thread, uint64_t *node) {
    static Chain chain;
    *node = 0;
    for (int reads = 0; reads < READS_OF_A_STACK && !*node; reads++) {
        peek_begin(process->pid);
        if (!read_chain(thread, &chain)) continue;
        if (!chain.depth) return false;
        *node = write_chain(process, &chain);
    }
    return true;
}

typedef struct {
    uintptr_t gil;
    size_t count;
    uintptr_t states[MOST_THREADS];
    pid_t tids[MOST_THREADS];
} Threads;

static bool list_threads(const Process *process, Threads *threads) {
    const PythonLayout *layout = python.layout;
    uintptr_t runtime = python.runtime + process->shift;
    peek_begin(process->pid);
    uintptr_t interpreter = peek_word(runtime + (uintptr_t)layout->runtime.interpreter);
    threads->gil = layout->runtime.gil != ABSENT ? runtime + (uintptr_t)layout->runtime.gil
                                                 : peek_word(interpreter + (uintptr_t)layout->interpreter.gil);
    uintptr_t state = peek_word(interpreter + (uintptr_t)layout->interpreter.threads);
    for (threads->count = 0; state && threads->count < MOST_THREADS; state = peek_word(state + THREAD_NEXT)) {
        uintptr_t pthread = peek_word(state + (uintptr_t)layout->thread.pthread);
        threads->tids[threads->count] = (pid_t)peek_word(pthread + tid_offset);
        threads->states[threads->count++] = state;
    }
    return threads->count > 0;
}

static uintptr_t gil_holder(uintptr_t gil) {
    return (uint32_t)peek_word(gil + GIL_LOCKED) == 1 ? peek_word(gil + GIL_HOLDER) : 0;
}

static bool sample_process(const Process *process) {
    static Threads threads;
    if (!list_threads(process, &threads)) return false;
    for (size_t i = 0; i < threads.count; i++) {
        SampledThread *thread = threads.tids[i] > 0 ? samples_thread(process->pid, threads.tids[i]) : NULL;
        uint64_t now = now_ns();
        if (!thread || (process == &own && samples_still_waits(thread, task_thread_time_ns(thread->tid), now)))
            continue;
        Task task;
        Sample sample = {0};
        if (!task_read(process->pid, thread->tid, &task) || !read_stack(process, threads.states[i], &sample.node)) {
            thread->used_ns = 0; /* whatever it does now, it is not the earlier wait */
            continue;
        }
        sample.state = task.futex - threads.gil < GIL_BYTES ? THREAD_GIL_WAIT : task.state;
        /* Read after the state, or a thread that has just let go and gone to sleep would keep it for the whole wait. */
        sample.holds_gil = sample.state != THREAD_GIL_WAIT && gil_holder(threads.gil) == threads.states[i];
        samples_add(thread, sample, now);
    }
    return true;
}

void python_sample_own(void) { sample_process(&own); }

void python_sample_children(void) {
    for (Process *child = children; child < children + child_count; child++) {
        if (!child->readable) continue;
        uint64_t used_ns = task_process_time_ns(child->pid);
        bool idle = used_ns && used_ns == child->used_ns && samples_extend_process(child->pid, now_ns());
        child->used_ns = used_ns;
        if (!idle) child->readable = sample_process(child);
    }
}

static bool find_own_binary(const Mapping *mapping, void *unused) {
    (void)unused;
    if (mapping->start > python.code_type) return false;
    if (!mapping->file_offset) {
        snprintf(binary.path, sizeof binary.path, "%s", mapping->path);
        binary.start = mapping->start;
    }
    return true;
}

static bool find_same_binary(const Mapping *mapping, void *data) {
    if (strcmp(mapping->path, binary.path) != 0) return true;
    ((Process *)data)->shift = mapping->start - binary.start;
    return false;
}

static bool has_interpreter(const Process *process) {
    uintptr_t type_of_types = FIELD(uintptr_t, python.code_type, OBJECT_TYPE);
    peek_begin(process->pid);
    return peek_word(python.code_type + process->shift + OBJECT_TYPE) == type_of_types + process->shift;
}

/* A forked child has the interpreter where its parent has it, and a spawned one wherever it was loaded. */
static void find_interpreter(Process *child) {
    if (child->readable || child->searches >= SEARCHES_FOR_PYTHON) return;
    child->shift = 0;
    if (!has_interpreter(child)) tasks_visit_mappings(child->pid, find_same_binary, child);
    child->readable = has_interpreter(child);
    if (child->readable) return;
    if (++child->searches == SEARCHES_FOR_PYTHON && peek_was_refused()) spool_note("children_refused", NULL, 0);
}

void python_sampling_find_children(void) {
    static Process found[MOST_CHILDREN];
    pid_t pids[MOST_CHILDREN];
    size_t count = tasks_list_descendants(pids, COUNT(pids));
    for (size_t i = 0; i < count; i++) {
        size_t known = 0;
        while (known < child_count && children[known].pid != pids[i]) known++;
        found[i] = known < child_count ? children[known] : (Process){.pid = pids[i]};
        find_interpreter(&found[i]);
    }
    memcpy(children, found, count * sizeof *found);
    child_count = count;
}

/* Python knows a thread by its pthread_t, which points to a structure that holds the kernel's id for it. */
static bool find_tid_offset(void) {
    pid_t tid = (pid_t)syscall(SYS_gettid);
    peek_begin(own.pid);
    for (tid_offset = 0; tid_offset < PTHREAD_BYTES; tid_offset += 8)
        if ((pid_t)peek_word((uintptr_t)pthread_self() + tid_offset) == tid) return true;
    return false;
}

bool python_sampling_begin(void) {
    own = (Process){.pid = getpid()};
    child_count = 0;
    python_places_reset();
    tasks_visit_mappings(own.pid, find_own_binary, NULL);
    return find_tid_offset();
}
