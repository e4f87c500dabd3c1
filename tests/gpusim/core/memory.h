// Device and pinned allocations. The addresses of device memory map nothing on the host; the bytes
// lie elsewhere. No address is ever handed out twice.
#pragma once

#include "tests/gpusim/core/simulator.h"

// Who touched a byte, and when: see shadow.h.
typedef uint32_t Stamp;

enum {
    STAMP_UNWRITTEN = 0,
    STAMP_IN_FLIGHT = 1, // The destination of a cp.async that has not been waited for.
    STAMP_OLD = 2,       // Written before anything that could race.
};

static inline void stamps_fill(Stamp *stamps, uint64_t count, Stamp stamp) {
    for (uint64_t i = 0; i < count; i++) {
        stamps[i] = stamp;
    }
}

enum {
    POISON = 0xff // NaN in every real type.
};

typedef struct {
    uint64_t address, size;
} Span;

// A run of addresses with its bytes, and the last writer and reader of each.
typedef struct {
    uint64_t address, size;
    uint8_t *data;
    Stamp *writers, *readers;
    bool pinned;
    Span *tensors; // Sorted, if any were declared.
    int32_t tensor_count;
} Region;

static inline void *host_pointer(uint64_t address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static inline bool span_holds(Span outer, Span inner) {
    uint64_t offset = inner.address - outer.address;
    return offset < outer.size && inner.size <= outer.size - offset;
}

static inline bool region_holds(const Region *region, uint64_t address, uint64_t size) {
    return span_holds((Span){region->address, region->size}, (Span){address, size});
}

static inline bool spans_overlap(Span a, Span b) {
    return a.size && b.size && a.address < b.address + b.size && b.address < a.address + a.size;
}

// Device memory starts unwritten; under --sample, as zeros that take no room on the host. Returns
// NULL where it does not fit.
Region *memory_allocate(uint64_t size, bool pinned);
void memory_free(Region *region);
int64_t memory_in_use(void);
// The live region that holds the address, or NULL.
Region *memory_find(uint64_t address);
// Whether the address is in or next to an allocation, live or freed.
bool memory_is_known(uint64_t address);

typedef struct {
    char text[160];
} Explanation;

// Why these bytes cannot be accessed.
Explanation memory_explain(uint64_t address, uint64_t size);
// Forgets who touched what, but not whether it was written.
void region_forget_history(Region *region);
void memory_forget_history(void);

// Between these two, a pinned span is the destination of a copy, and the host may not touch it.
void memory_guard(Span span);
void memory_unguard(Span span);
