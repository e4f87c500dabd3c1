// Device and pinned allocations. The addresses of device memory map nothing on the host; the bytes
// lie elsewhere. No address is ever handed out twice.
#pragma once

#include "tests/gpusim/core/simulator.h"

// Who touched a byte, and when: see shadow.h.
typedef uint32_t Stamp;

enum {
    POISON = 0xff // NaN in every real type.
};

// A run of addresses with its bytes, and the last writer and reader of each.
typedef struct {
    uint64_t address, size;
    uint8_t *data;
    Stamp *writers, *readers;
    bool pinned;
} Region;

typedef struct {
    uint64_t address, size;
} Span;

static inline void *host_pointer(uint64_t address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static inline bool region_holds(const Region *region, uint64_t address, uint64_t size) {
    uint64_t offset = address - region->address;
    return offset < region->size && size <= region->size - offset;
}

static inline bool spans_overlap(Span a, Span b) {
    return a.size && b.size && a.address < b.address + b.size && b.address < a.address + a.size;
}

// Device memory starts unwritten. Returns NULL where it does not fit.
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
void memory_forget_history(void);

// Between these two, a pinned span is the destination of a copy, and the host may not touch it.
void memory_guard(Span span);
void memory_unguard(Span span);
