/* A word starts out as one that must be equal for the lesson to fit. If it points into a block that was touched, it is
 * an anchor instead, and that block's ranges move with it. A word is let go once it has changed and the footprint has
 * not: a scale, a seed, or whatever the host's stack left in a struct's padding.
 *
 * A kernel that follows indices or pointers in memory gives several footprints for the same arguments. Then several
 * lessons fit, so each of its launches is observed.
 */
#include "races/lessons.h"

#include <stdlib.h>

#include "races/blocks.h"

/* How often a footprint must be seen. One that does not simply begin at its pointers may depend on data. */
enum { PLAIN_TRIALS = 2, IRREGULAR_TRIALS = 8, MOST_LESSONS = 128 };
enum { MUST_EQUAL = -1, LET_GO = -2, ANCHOR_TOP = -3 }; /* otherwise a word's role is the group that it anchors */

/* The ranges in one block. */
typedef struct {
    size_t first, count;
    uint64_t base; /* the lowest address */
} Group;

struct Lesson {
    Footprint footprint;
    Group *groups;
    uint32_t *words;
    int32_t *roles;
    size_t group_count, word_count;
    uint64_t trials, uses;
    bool plain;
    Lesson *older;
};

static void free_lesson(Lesson *lesson) {
    footprint_free(&lesson->footprint);
    free(lesson->groups), free(lesson->words), free(lesson->roles), free(lesson);
}

void lessons_free(Lessons *lessons) {
    for (Lesson *lesson = lessons->newest, *older; lesson; lesson = older) older = lesson->older, free_lesson(lesson);
    *lessons = (Lessons){0};
}

static uint64_t pointer_at(const uint32_t *words, size_t i) { return (uint64_t)words[i + 1] << 32 | words[i]; }

static int by_block(const void *left, const void *right) {
    const Range *a = left, *b = right;
    uint64_t keys[][2] = {{a->block, b->block}, {a->address, b->address}, {a->mode, b->mode},
                          {a->bound, b->bound}, {a->bytes, b->bytes},     {a->rows, b->rows}};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (keys[i][0] != keys[i][1]) return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

/* A pointer just past a block belongs to it too, unless another begins there. */
static int32_t group_holding(const Lesson *lesson, uint64_t pointer) {
    for (size_t g = lesson->group_count; g-- > 0;) {
        const Range *range = &lesson->footprint.ranges[lesson->groups[g].first];
        if (range->block && range->block <= pointer && pointer <= range->block_end) return (int32_t)g;
    }
    return MUST_EQUAL;
}

static bool begins_at_an_anchor(const Lesson *lesson, size_t g, const Range *range) {
    for (size_t i = 0; i + 1 < lesson->word_count; i += 2)
        if (lesson->roles[i] == (int32_t)g && pointer_at(lesson->words, i) == range->address) return true;
    return false;
}

static void assign_roles(Lesson *lesson) {
    for (size_t i = 0; i < lesson->word_count; i++) lesson->roles[i] = MUST_EQUAL;
    for (size_t i = 0; i + 1 < lesson->word_count; i += 2)
        if ((lesson->roles[i] = group_holding(lesson, pointer_at(lesson->words, i))) >= 0)
            lesson->roles[i + 1] = ANCHOR_TOP;
    lesson->plain = true;
    for (size_t g = 0; g < lesson->group_count; g++) {
        const Range *ranges = &lesson->footprint.ranges[lesson->groups[g].first];
        for (size_t i = 0; i < lesson->groups[g].count && lesson->plain; i++)
            lesson->plain = !ranges[i].block || begins_at_an_anchor(lesson, g, &ranges[i]);
    }
}

static Lesson *new_lesson(Words arguments, const Footprint *footprint) {
    Lesson *lesson = calloc(1, sizeof *lesson);
    if (!lesson) return NULL;
    for (size_t i = 0; i < footprint->count; i++) footprint_append(&lesson->footprint, footprint->ranges[i]);
    lesson->groups = calloc(footprint->count + 1, sizeof *lesson->groups);
    lesson->words = calloc(arguments.count + 1, sizeof *lesson->words);
    lesson->roles = calloc(arguments.count + 1, sizeof *lesson->roles);
    if (lesson->footprint.failed || !lesson->groups || !lesson->words || !lesson->roles)
        return free_lesson(lesson), NULL;
    memcpy(lesson->words, arguments.words, arguments.count * sizeof *lesson->words);
    lesson->word_count = arguments.count, lesson->trials = 1;
    Range *ranges = lesson->footprint.ranges;
    if (ranges) qsort(ranges, footprint->count, sizeof *ranges, by_block);
    for (size_t i = 0; i < footprint->count; i++) {
        if (!i || ranges[i].block != ranges[i - 1].block)
            lesson->groups[lesson->group_count++] = (Group){i, 0, ranges[i].address};
        lesson->groups[lesson->group_count - 1].count++;
    }
    assign_roles(lesson);
    return lesson;
}

static bool same_ranges(const Lesson *a, size_t in_a, const Lesson *b, size_t in_b) {
    const Group *left = &a->groups[in_a], *right = &b->groups[in_b];
    if (left->count != right->count) return false;
    for (size_t i = 0; i < left->count; i++) {
        const Range *x = &a->footprint.ranges[left->first + i], *y = &b->footprint.ranges[right->first + i];
        if (x->address - left->base != y->address - right->base || x->bytes != y->bytes || x->rows != y->rows ||
            x->pitch != y->pitch || x->mode != y->mode || x->bound != y->bound)
            return false;
    }
    return true;
}

/* Word `i` anchors these two groups, at the same distance from their first bytes. */
static bool anchors_both(size_t i, const Lesson *known, size_t g, const Lesson *seen, size_t h) {
    return known->roles[i] == (int32_t)g && seen->roles[i] == (int32_t)h &&
           pointer_at(known->words, i) - known->groups[g].base == pointer_at(seen->words, i) - seen->groups[h].base;
}

/* The free group of `seen` that is group `g` of `known`, moved or not; -1 if there is none. */
static int32_t counterpart(const Lesson *known, size_t g, const Lesson *seen, const bool *taken) {
    bool anchored = false;
    for (size_t i = 0; i < known->word_count; i += 2) {
        if (known->roles[i] != (int32_t)g) continue;
        int32_t h = seen->roles[i];
        anchored = true;
        if (h >= 0 && !taken[h] && anchors_both(i, known, g, seen, (size_t)h) && same_ranges(known, g, seen, (size_t)h))
            return h;
    }
    for (size_t h = 0; !anchored && h < seen->group_count; h++)
        if (!taken[h] && known->groups[g].base == seen->groups[h].base && same_ranges(known, g, seen, h))
            return (int32_t)h;
    return -1;
}

static bool absorb(Lesson *known, const Lesson *seen) {
    size_t groups = known->group_count;
    if (groups != seen->group_count || known->footprint.count != seen->footprint.count ||
        known->word_count != seen->word_count)
        return false;
    int32_t partner[groups + 1];
    bool taken[groups + 1];
    memset(taken, 0, sizeof taken);
    for (size_t g = 0; g < groups; g++) {
        if ((partner[g] = counterpart(known, g, seen, taken)) < 0) return false;
        taken[partner[g]] = true;
    }
    for (size_t i = 0; i < known->word_count; i++) {
        int32_t role = known->roles[i];
        if (role == MUST_EQUAL && known->words[i] != seen->words[i]) known->roles[i] = LET_GO;
        if (role >= 0 && !anchors_both(i, known, (size_t)role, seen, (size_t)partner[role]))
            known->roles[i] = known->roles[i + 1] = LET_GO;
    }
    known->trials++;
    return true;
}

void lessons_learn(Lessons *lessons, Words arguments, const Footprint *footprint) {
    Lesson *seen = new_lesson(arguments, footprint), **oldest = NULL;
    if (!seen) return lessons_free(lessons);
    for (Lesson **link = &lessons->newest; *link; oldest = link, link = &(*link)->older)
        if (absorb(*link, seen)) return free_lesson(seen);
    if (lessons->count == MOST_LESSONS) free_lesson(*oldest), *oldest = NULL, lessons->count--;
    seen->older = lessons->newest, lessons->newest = seen, lessons->count++;
}

/* `shifts`, by group, gets how far its anchors have moved. They must agree. */
static bool fits(const Lesson *lesson, Words arguments, uint64_t *shifts) {
    if (lesson->word_count != arguments.count) return false;
    for (size_t i = 0; i < arguments.count; i++)
        if (lesson->roles[i] == MUST_EQUAL && lesson->words[i] != arguments.words[i]) return false;
    memset(shifts, 0, lesson->group_count * sizeof *shifts);
    for (int checking = 0; checking < 2; checking++) {
        for (size_t i = 0; i < arguments.count; i += 2) {
            if (lesson->roles[i] < 0) continue;
            uint64_t shift = pointer_at(arguments.words, i) - pointer_at(lesson->words, i);
            if (checking && shifts[lesson->roles[i]] != shift) return false;
            shifts[lesson->roles[i]] = shift;
        }
    }
    return true;
}

/* False if a group has come to lie outside any block, as through a null pointer. */
static bool move_footprint(const Lesson *lesson, const uint64_t *shifts, Footprint *footprint) {
    for (size_t g = 0; g < lesson->group_count; g++) {
        const Range *ranges = &lesson->footprint.ranges[lesson->groups[g].first];
        Holders holders;
        if (shifts[g] && !blocks_find(lesson->groups[g].base + shifts[g], &holders)) return false;
        for (size_t i = 0; i < lesson->groups[g].count; i++) {
            Range range = ranges[i];
            range.address += shifts[g];
            footprint_append(footprint, range);
        }
    }
    return !footprint->failed;
}

/* A kernel can change its ways, so the 16th, 256th, 4096th... use of a lesson is observed again. */
static bool is_check_due(uint64_t uses) { return uses > 1 && !(uses & (uses - 1)) && __builtin_ctzll(uses) % 4 == 0; }

bool lessons_recall(Lessons *lessons, Words arguments, bool cheap, Footprint *footprint) {
    Lesson *fitting = NULL;
    for (Lesson *lesson = lessons->newest; lesson; lesson = lesson->older) {
        uint64_t shifts[lesson->group_count + 1];
        if (!fits(lesson, arguments, shifts)) continue;
        if (fitting) return false;
        fitting = lesson;
    }
    if (!fitting || fitting->trials < (fitting->plain ? PLAIN_TRIALS : IRREGULAR_TRIALS)) return false;
    if (is_check_due(++fitting->uses) && (cheap || !fitting->plain)) return false;
    uint64_t shifts[fitting->group_count + 1];
    if (fits(fitting, arguments, shifts) && move_footprint(fitting, shifts, footprint)) return true;
    footprint_free(footprint);
    return false;
}
