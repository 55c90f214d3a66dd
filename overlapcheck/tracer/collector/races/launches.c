#include "races/launches.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "races/arguments.h"
#include "races/exclusive.h"
#include "races/guesses.h"
#include "races/lessons.h"
#include "races/modules.h"
#include "races/observer.h"
#include "races/pending.h"
#include "races/tensor_maps.h"
#include "races/unseen.h"
#include "stacks/stacks.h"

enum { MOST_SHAPES = 1 << 16 }; /* then all are learnt afresh, which bounds the memory that they take */

typedef struct {
    uint64_t key;
    Lessons lessons;
    CUmodule module;
    Unseen obstacle; /* why it cannot be observed */
} Shape;

typedef enum { GUESSED, RECALLED, OBSERVED } Way;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *shapes;
static size_t shape_count;

static __thread struct {
    Way way;
    Unseen obstacle;
    uint64_t key;
    Words arguments;
    Footprint footprint;
} launch;

static int by_key(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return a < b ? -1 : a > b;
}

static void free_shape(void *shape) { lessons_free(&((Shape *)shape)->lessons), free(shape); }

static Shape *find_shape(void) {
    Shape **node = tfind(&launch.key, &shapes, by_key);
    return node ? *node : NULL;
}

void launches_forget_kernels(void) {
    arguments_forget_kernels();
    pthread_mutex_lock(&lock);
    tdestroy(shapes, free_shape);
    shapes = NULL, shape_count = 0;
    pthread_mutex_unlock(&lock);
}

/* Returns with the lock held. The driver is asked without it, because it may load the kernel and wait for the GPU. */
static Shape *lock_shape(const Kernel *kernel) {
    pthread_mutex_lock(&lock);
    Shape *shape = find_shape();
    if (shape) return shape;
    pthread_mutex_unlock(&lock);
    Shape first = {launch.key, .module = modules_of_kernel(kernel->handle)};
    if (!modules_can_patch(first.module)) first.obstacle = UNSEEN_NOT_PATCHED;
    else if (!modules_see_tma() && tensor_maps_among((const char *)launch.arguments.words, 4 * launch.arguments.count))
        first.obstacle = UNSEEN_TMA;
    pthread_mutex_lock(&lock);
    if (shape_count == MOST_SHAPES) tdestroy(shapes, free_shape), shapes = NULL, shape_count = 0;
    if ((shape = find_shape()) || !(shape = malloc(sizeof *shape))) return shape;
    *shape = first, shape_count++;
    return tsearch(shape, &shapes, by_key) ? shape : (free(shape), NULL);
}

/* Sets the way, or returns why only guessing is left. */
static Unseen recall_or_observe(const Call *call, const Kernel *kernel) {
    launch.arguments.words = arguments_copy(kernel, &launch.arguments.count);
    if (!launch.arguments.words) return UNSEEN_UNREAD_CALL;
    launch.key = hash_step(hash_step(hash_step(kernel->grid, (uintptr_t)kernel->handle), (uintptr_t)call->context),
                           stacks_read());
    Shape *shape = lock_shape(kernel);
    Unseen obstacle = shape ? shape->obstacle : UNSEEN_TOO_LARGE;
    CUmodule module = shape ? shape->module : NULL;
    bool recalled =
        !obstacle && lessons_recall(&shape->lessons, launch.arguments, modules_is_patched(module), &launch.footprint);
    pthread_mutex_unlock(&lock);
    if (obstacle) return obstacle;
    if (recalled) {
        modules_on_known_launch(module, call);
        exclusive_hold_off();
    } else {
        if (!exclusive_enter(call)) return UNSEEN_NOT_ALONE;
        if (!modules_patch(module)) return UNSEEN_NOT_PATCHED;
        if (!observer_begin(call)) return UNSEEN_NO_ROOM;
    }
    launch.way = recalled ? RECALLED : OBSERVED;
    return UNSEEN_NOTHING;
}

void launches_on_enter(const Call *call) {
    Kernel kernel = arguments_of_launch(call);
    launch.way = GUESSED;
    launch.obstacle = sanitizer_is_loaded() ? recall_or_observe(call, &kernel) : UNSEEN_NOTHING;
    if (launch.way != GUESSED) return;
    Pointers pointers = {0};
    if (!arguments_scan(&kernel, &pointers)) launch.obstacle = UNSEEN_UNREAD_CALL;
    guesses_begin(call, pointers, kernel.grid,
                  launch.obstacle != UNSEEN_NOT_ALONE && !arguments_kernel_communicates(&kernel));
}

static void conclude_observation(const Call *call, bool executed) {
    launch.obstacle = observer_end(call, executed, &launch.footprint);
    pthread_mutex_lock(&lock);
    Shape *shape = executed ? find_shape() : NULL;
    if (shape && !launch.obstacle) lessons_learn(&shape->lessons, launch.arguments, &launch.footprint);
    else if (shape) shape->obstacle = launch.obstacle;
    pthread_mutex_unlock(&lock);
}

void launches_on_exit(const Call *call, bool executed) {
    if (launch.way == OBSERVED) conclude_observation(call, executed);
    if (launch.way == GUESSED) {
        guesses_end(call, executed);
    } else if (executed) {
        footprint_write(&launch.footprint, call, NULL);
        if (launch.obstacle) guesses_write_pointers(call);
        /* Through pinned memory a kernel can tell the host that it has begun. */
        if (footprint_reaches_host(&launch.footprint)) pending_stream_done(call);
    }
    if (executed) unseen_write(call, launch.obstacle);
    footprint_free(&launch.footprint);
    free((void *)launch.arguments.words);
    launch.arguments.words = NULL;
}
