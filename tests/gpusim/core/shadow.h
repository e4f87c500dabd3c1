// Finds races and unwritten bytes. Each byte keeps a stamp of its last write and of its reads.
//
// A stamp is an epoch, a thread and two flags. Work runs one piece at a time and blocks one at a
// time, and each of them, and each barrier, starts an epoch. So comparing a stamp with the starts
// of the present launch, block and barrier interval tells how its access is ordered against ours.
#pragma once

#include "tests/gpusim/core/memory.h"

enum {
    STAMP_STRONG = 1,      // Of a write: atomic or volatile.
    STAMP_MANY = 1,        // Of a read: other threads read it too.
    STAMP_NONCOHERENT = 2, // Of a read: by ld.global.nc.
    STAMP_THREAD = 1 << 2,
    STAMP_WARP = STAMP_THREAD << 5,
    STAMP_EPOCH = STAMP_WARP << 5,
};

// What a fence followed by a strong write has made visible to other blocks: all that the block did
// before its last barrier, and what these lanes of one warp did before `fence`.
typedef struct {
    Stamp block, phase, fence;
    uint32_t lanes;
} Release;

// Where an access stands. Every field up to `now` is the start of an epoch, in rising order.
typedef struct {
    Stamp settled; // All that is older is ordered before this work.
    Stamp launch;  // The start of this piece of work,
    Stamp block;   // of this block,
    Stamp phase;   // its last barrier,
    Stamp warp;    // and this warp's last bar.warp.sync.
    Stamp now;
    const Release *releases; // Those that this block has acquired.
    int32_t release_count;
    Stamp conflict; // The other access, after a race was found.
    // The name of the work that made a stamp, if nothing orders it before this work, or NULL.
    const char *(*rival)(Stamp stamp);
} Observer;

typedef enum {
    ACCESS_FINE,
    ACCESS_UNWRITTEN,
    ACCESS_AFTER_WRITE, // Races.
    ACCESS_AFTER_READ,
    ACCESS_IN_FLIGHT,
    ACCESS_NONCOHERENT,
} Finding;

// Once this is false, all history must be forgotten before the next epoch: see queue.h.
bool stamps_remain(void);
void stamps_restart(void);
Stamp stamps_next_epoch(void);

// These check an access by a thread, and record it. `flags` are of STAMP_STRONG and
// STAMP_NONCOHERENT. Under --sample they do nothing.
Finding shadow_read(Observer *observer, uint32_t thread, const Region *region, uint64_t offset,
                    uint64_t size, Stamp flags);
Finding shadow_write(Observer *observer, uint32_t thread, const Region *region, uint64_t offset,
                     uint64_t size, Stamp flags);
Explanation shadow_explain(const Observer *observer, Finding finding);

// For work other than kernels, named by `what`. Returns the bytes, or NULL after a device fault.
// Without `partly`, every byte that is read must have been written; with it, some.
const uint8_t *device_read(Observer *observer, Span span, bool partly, const char *what);
uint8_t *device_write(Observer *observer, Span span, const char *what);
// For a span that one of those has accepted.
Stamp *writers_of(Span span);
