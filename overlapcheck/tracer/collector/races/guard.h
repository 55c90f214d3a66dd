/* The pages of host memory that one asynchronous copy uses. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t first_page, end_page;
    uint64_t start, end; /* the copy's own bytes */
    bool download;       /* reads are trapped as well as writes */
    bool watchable;
    bool shared; /* its one page holds other bytes too */
    uint32_t correlation;
} Guard;
