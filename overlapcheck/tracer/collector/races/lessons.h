/* Reuses the footprint of an observed launch for later launches of the same shape.
 *
 * A shape is a kernel with its grid, launched from one stack. A lesson is one of its footprints, with the part that
 * each word of the arguments plays in it. The caller serialises all calls on one shape's lessons.
 */
#pragma once
#include "races/footprints.h"

typedef struct Lesson Lesson;

typedef struct {
    Lesson *newest;
    size_t count;
} Lessons;

typedef struct {
    const uint32_t *words;
    size_t count;
} Words;

/* Fills in the footprint if exactly one lesson fits these arguments and has proved itself. If observing is `cheap`, a
 * lesson is checked again more readily. */
bool lessons_recall(Lessons *lessons, Words arguments, bool cheap, Footprint *footprint);
void lessons_learn(Lessons *lessons, Words arguments, const Footprint *footprint);
void lessons_free(Lessons *lessons);
