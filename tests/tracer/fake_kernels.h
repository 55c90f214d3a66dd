/* The fake driver's kernels. Its device memory is the host's, so they are loops. */
enum { NOTHING, STORE, STORE_JOB, REDUCE, ELEMENTWISE, PROBE, GATHER, KERNELS };

/* store(out, in, offset, count, stride, value) writes `value` to every `stride`-th word, and reads those of `in`. */
typedef struct { uint32_t *out, *in, offset, count, stride, value; } Store;
/* The same in one struct, after room for whatever the stack held. */
typedef struct { uint64_t size, leftovers[12], flags; Store store; } StoreJob;

static const struct { const char *name; size_t count, bytes[6]; } KERNEL_TABLE[] = {
    {"_Z7nothingv"}, {"store", 6, {8, 8, 4, 4, 4, 4}}, {"store_job", 1, {sizeof(StoreJob)}},
    {"_ZN2at6native13reduce_kernelEv", 1, {sizeof(StoreJob)}},
    {"_ZN2at6native18elementwise_kernelEv", 1, {sizeof(StoreJob)}}, {"overlapcheck_probe"}, {"gather", 3, {8, 8, 4}},
};

static const char *name_of(CUfunction f) { return KERNEL_TABLE[(uintptr_t)f ? (uintptr_t)f - 1 : 0].name; }

static CUfunction function_named(const char *name) {
    uintptr_t i = KERNELS - 1;
    while (i && strcmp(name, KERNEL_TABLE[i].name)) i--;
    return (CUfunction)(i + 1);
}

CUresult cuFuncGetParamInfo(CUfunction f, size_t index, size_t *offset, size_t *bytes) {
    if (!f || index >= KERNEL_TABLE[(uintptr_t)f - 1].count) return CUDA_ERROR_INVALID_VALUE;
    for (*offset = 0, *bytes = KERNEL_TABLE[(uintptr_t)f - 1].bytes[index]; index--;)
        *offset += KERNEL_TABLE[(uintptr_t)f - 1].bytes[index];
    return CUDA_SUCCESS;
}

static void store(Store job) {
    for (uint32_t i = 0, at = job.offset; i < job.count; i++, at += job.stride) {
        if (job.in) touch(&job.in[at], SANITIZER_MEMORY_DEVICE_FLAG_READ);
        touch(&job.out[at], SANITIZER_MEMORY_DEVICE_FLAG_WRITE), job.out[at] = job.value;
    }
}

/* Reads the words that a table points to, up to a null, and stores or adds to `out`. */
static void gather(uint32_t *out, uint32_t **table, uint32_t atomic) {
    for (; *table; table++) touch(*table, SANITIZER_MEMORY_DEVICE_FLAG_READ);
    touch(out, SANITIZER_MEMORY_DEVICE_FLAG_WRITE | (atomic ? SANITIZER_MEMORY_DEVICE_FLAG_READ : 0));
}

/* Answers as probe.ptx does, for regions small enough to have a slot for each word. */
typedef struct { uint32_t *address, words, unit_words, units, first_slot, first, run_last, last, unused[3]; } Row;
int fake_probes;

static void probe(Row *row, uint32_t *scratch, uint32_t phase) {
    uint32_t *before = scratch + row->first_slot;
    if (phase == 0) memcpy(before, row->address, 4 * row->words);
    if (phase != 1) return;
    row->first = row->run_last = UINT32_MAX;
    for (uint32_t i = 0; i < row->words; i++) {
        if (before[i] == row->address[i]) continue;
        if (row->first == UINT32_MAX) row->first = row->run_last = i;
        if (row->run_last + 1 == i) row->run_last = i;
        row->last = i;
    }
}

static void execute(CUfunction f, unsigned rows, void **arguments) {
#define ARGUMENT(type, i) (*(type *)arguments[i])
    Sanitizer_LaunchData launch = launch_of(f, name_of(f));
    tell_sanitizer(SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CBID_LAUNCH_BEGIN, &launch);
    switch ((uintptr_t)f - 1) {
    case GATHER: return gather(ARGUMENT(void *, 0), ARGUMENT(void *, 1), ARGUMENT(uint32_t, 2));
    case STORE:
        return store((Store){ARGUMENT(void *, 0), ARGUMENT(void *, 1), ARGUMENT(uint32_t, 2), ARGUMENT(uint32_t, 3),
                             ARGUMENT(uint32_t, 4), ARGUMENT(uint32_t, 5)});
    case STORE_JOB ... ELEMENTWISE: return store(ARGUMENT(StoreJob, 0).store);
    case PROBE:
        fake_probes += ARGUMENT(uint32_t, 2) == 0;
        for (unsigned i = 0; i < rows; i++) probe(ARGUMENT(Row *, 0) + i, ARGUMENT(uint32_t *, 1), ARGUMENT(uint32_t, 2));
    }
}
