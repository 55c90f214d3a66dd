/* NVIDIA does not document the layout. So the driver first encodes some known tensors, and a GPU on which they do not
 * read back right has its maps left unread.
 */
#include "races/tensor_maps.h"

#include "base/spool.h"
#include "races/blocks.h"

enum { MOST_RANK = 5, FORMATS = 16, MAP_ALIGNMENT = 64, MOST_PLANES = 512 };

typedef struct {
    uint64_t address;
    uint32_t settings;
    uint32_t strides[MOST_RANK - 1], stride_tops; /* in units of 16 bytes */
    uint32_t last_indices[MOST_RANK];
    uint32_t tile[3];
} Description;

typedef struct {
    uint64_t count, stride;
} Axis;

static uint8_t element_bytes[FORMATS];

static uint32_t rank_of(const Description *map) { return (map->settings >> 4 & 7) + 1; }

static uint32_t format_of(const Description *map) { return map->settings >> 7 & (FORMATS - 1); }

static Axis axis_of(const Description *map, uint32_t axis) {
    uint64_t count = (uint64_t)map->last_indices[axis] + 1;
    if (!axis) return (Axis){count, element_bytes[format_of(map)]};
    return (Axis){count, ((uint64_t)(map->stride_tops >> 4 * (axis - 1) & 15) << 32 | map->strides[axis - 1]) << 4};
}

static void learn_format(CUtensorMapDataType type, uint8_t bytes) {
    const cuuint64_t counts[] = {48, 5, 7}, strides[] = {1024, 16384};
    const cuuint32_t tile[] = {16, 1, 1}, steps[] = {1, 1, 1};
    const uint64_t address = UINT64_C(0x7f0012345600);
    _Alignas(128) CUtensorMap encoded;
    Description map;
    CUresult result = driver.cuTensorMapEncodeTiled(
        &encoded, type, COUNT(counts), (void *)address, counts, strides, tile, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result) return;
    memcpy(&map, &encoded, sizeof map);
    bool right = map.address == address && rank_of(&map) == COUNT(counts);
    for (uint32_t axis = 0; axis < COUNT(counts); axis++)
        right &=
            axis_of(&map, axis).count == counts[axis] && (!axis || axis_of(&map, axis).stride == strides[axis - 1]);
    if (right) element_bytes[format_of(&map)] = bytes;
}

static void learn_formats(void) {
    /* By CUtensorMapDataType: u8, u16, u32, s32, u64, s64, f16, f32, f64, bf16, and three more forms of f32. */
    static const uint8_t BYTES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
    static _Atomic bool learnt;
    for (size_t type = 0; !learnt && type < COUNT(BYTES); type++) learn_format(type, BYTES[type]);
    learnt = true;
}

static bool is_readable(const Description *map, Holders *holders) {
    if (map->address % 16 || rank_of(map) > MOST_RANK || !blocks_find(map->address, holders)) return false;
    learn_formats();
    return element_bytes[format_of(map)];
}

/* Sorts the axes by stride and joins those that continue one another. The first counts bytes. Returns how many. */
static size_t simplest_axes(const Description *map, Axis axes[MOST_RANK]) {
    size_t count = 1, joined = 1;
    axes[0] = (Axis){axis_of(map, 0).count * axis_of(map, 0).stride, 1};
    for (uint32_t i = 1; i < rank_of(map); i++) {
        Axis axis = axis_of(map, i);
        if (axis.count == 1 || !axis.stride) continue;
        size_t place = count++;
        for (; place > 1 && axes[place - 1].stride > axis.stride; place--) axes[place] = axes[place - 1];
        axes[place] = axis;
    }
    for (size_t i = 1; i < count; i++) {
        Axis *last = &axes[joined - 1];
        if (axes[i].stride == last->count * last->stride) last->count *= axes[i].count;
        else axes[joined++] = axes[i];
    }
    return joined;
}

static uint64_t span_of(const Axis *axes, size_t count) {
    uint64_t bytes = 1;
    for (size_t i = 0; i < count; i++) bytes += (axes[i].count - 1) * axes[i].stride;
    return bytes;
}

bool tensor_maps_add(Footprint *footprint, const Tensor *tensor) {
    Description map;
    Holders holders;
    Axis axes[MOST_RANK];
    memcpy(&map, tensor->description, sizeof map);
    if (!is_readable(&map, &holders)) return false;
    size_t count = simplest_axes(&map, axes);
    Range plane = {map.address,
                   axes[0].count,
                   count > 1 ? axes[1].count : 1,
                   count > 1 ? axes[1].stride : 0,
                   holders.inner.address,
                   holders.inner.address + holders.inner.bytes,
                   tensor->tag,
                   (uint8_t)tensor->mode,
                   false};
    uint64_t planes = 1, span = span_of(axes, count), room = plane.block_end - plane.address;
    for (size_t i = 2; i < count; i++) planes *= axes[i].count;
    /* A map may declare more than its block holds, where the kernel knows to stay inside. */
    bool overstates = span > room && holders.inner.kind != BLOCK_MAPPED;
    for (uint64_t number = 0; !overstates && number < planes && number < MOST_PLANES; number++) {
        Range range = plane;
        for (uint64_t i = 2, rest = number; i < count; rest /= axes[i++].count)
            range.address += rest % axes[i].count * axes[i].stride;
        footprint_append(footprint, range);
    }
    plane.bytes = overstates ? room : span, plane.rows = 1, plane.pitch = 0, plane.bound = true;
    if (overstates || planes > MOST_PLANES) footprint_append(footprint, plane);
    return true;
}

bool tensor_maps_among(const char *arguments, size_t bytes) {
    for (size_t at = 0; at + sizeof(CUtensorMap) <= bytes; at += MAP_ALIGNMENT / 4) {
        Description map;
        Holders holders;
        Axis axes[MOST_RANK];
        memcpy(&map, arguments + at, sizeof map);
        if (rank_of(&map) < 2 || !map.last_indices[0] || !map.strides[0] || !is_readable(&map, &holders)) continue;
        if (span_of(axes, simplest_axes(&map, axes)) <= holders.inner.address + holders.inner.bytes - map.address)
            return true;
    }
    return false;
}
