// What one kernel launch or matmul asks of memory, counted only where someone asks.
#pragma once

#include "base/table.h"
#include "tests/gpusim/core/memory.h"

enum {
    SECTOR_BYTES = 32
};

// A bit for each of 64 adjacent sectors.
typedef struct {
    uint64_t read, written;
} SectorGroup;

typedef struct {
    int64_t instructions; // Counting each thread's.
#define X(name) int64_t name;
    GPUSIM_TRAFFIC(X)
#undef X
} Counts;

// Starts as {0}.
typedef struct {
    Counts counts;
    Arena arena;
    Table group_ids;
    ARRAY(SectorGroup) groups;
} Traffic;

bool traffic_is_wanted(void);
// Counts an access to global memory: its bytes, and the sectors that it is the first to touch.
void traffic_note(Traffic *traffic, Span span, bool writes);
// Appends a line to the file, adds to the process's counters, and releases the traffic. The format
// gives the first members of the line's JSON object.
__attribute__((format(printf, 2, 3))) void traffic_finish(Traffic *traffic, const char *format,
                                                          ...);
