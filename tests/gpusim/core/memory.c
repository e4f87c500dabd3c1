// Maps allocations, and turns the host's faults on them into violations.
#include "tests/gpusim/core/memory.h"

#include "base/integer.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MARGIN = 1 << 16, // Unmapped addresses on each side of an allocation.
    ALIGNMENT = 256
};

typedef ARRAY(Region *) Regions;

static Regions live, freed;
static ARRAY(Span) guarded;
static struct sigaction previous_handler;

static void *map(uint64_t size, int protection) {
    void *memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static void protect_pages(Span span, int protection) {
    uint64_t skipped = span.address % (uint64_t)getpagesize();
    mprotect(host_pointer(span.address - skipped), span.size + skipped, protection);
}

static const Region *find_near(const Regions *regions, uint64_t address) {
    for (int32_t i = 0; i < regions->count; i++) {
        const Region *region = regions->items[i];
        if (address - (region->address - MARGIN) < region->size + 2 * (uint64_t)MARGIN) {
            return region;
        }
    }
    return NULL;
}

bool memory_is_known(uint64_t address) {
    return find_near(&live, address) || find_near(&freed, address);
}

// A guard covers whole pages, so it also stops rightful accesses to its neighbours. It is then
// given up for that page.
static void on_fault(int number, siginfo_t *info, void *context) {
    (void)context;
    LOCK();
    simulator.call = "on the host";
    Span byte = {(uintptr_t)info->si_addr, 1};
    const Region *region = memory_find(byte.address);
    if (region && region->pinned) {
        for (int32_t i = 0; i < guarded.count; i++) {
            if (spans_overlap(guarded.items[i], byte)) {
                violation(cudaSuccess,
                          "the destination of a copy was touched before a wait for it");
                break;
            }
        }
        protect_pages(byte, PROT_READ | PROT_WRITE);
    } else if (memory_is_known(byte.address)) {
        violation(cudaSuccess, "%s",
                  region ? "device memory was dereferenced" : memory_explain(byte.address, 1).text);
        _exit(GPUSIM_VIOLATION_STATUS);
    } else {
        // Not ours: the instruction faults again, for whoever was there before.
        sigaction(number, &previous_handler, NULL);
    }
}

static void watch_faults(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    struct sigaction old;
    sigaction(SIGSEGV, &action, &old);
    if (old.sa_sigaction != on_fault) {
        previous_handler = old;
    }
}

// The simulator has its own view of pinned pages, which guards do not affect.
static bool share_pages(void *own, void *hosts, uint64_t size) {
    int file = memfd_create("gpusim pinned", MFD_CLOEXEC);
    if (file < 0) {
        return false;
    }
    int access = PROT_READ | PROT_WRITE;
    bool shared = ftruncate(file, (off_t)size) == 0 &&
                  mmap(own, size, access, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED &&
                  mmap(hosts, size, access, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED;
    close(file);
    return shared;
}

static uint64_t paged_size(uint64_t size) {
    return (uint64_t)round_up((int64_t)size + ALIGNMENT, getpagesize());
}

static uint64_t backing_size(uint64_t size) {
    return paged_size(size) + 2 * size * sizeof(Stamp);
}

Region *memory_allocate(uint64_t size, bool pinned) {
    int64_t room = pinned ? INT64_C(1) << 36 : simulator.options.memory - memory_in_use();
    if (size > (uint64_t)max_of(room, 0)) {
        return NULL;
    }
    uint64_t paged = paged_size(size);
    uint8_t *addresses = map(paged + 2 * (uint64_t)MARGIN, PROT_NONE);
    uint8_t *backing = addresses ? map(backing_size(size), PROT_READ | PROT_WRITE) : NULL;
    if (!backing || (pinned && !share_pages(backing, addresses + MARGIN, paged))) {
        return NULL;
    }
    Region *region = handle_create(pinned ? "pinned memory" : "device memory", sizeof *region);
    Stamp *stamps = (Stamp *)(backing + paged);
    *region = (Region){.address = (uintptr_t)addresses + MARGIN + ALIGNMENT,
                       .size = size,
                       .data = backing + ALIGNMENT,
                       .writers = stamps,
                       .readers = stamps + size,
                       .pinned = pinned};
    if (!simulator.options.sample) {
        memset(region->data, POISON, size);
    }
    if (pinned) {
        stamps_fill(region->writers, size, STAMP_OLD);
    }
    PUSH(&simulator.arena, live, region);
    watch_faults();
    return region;
}

void memory_free(Region *region) {
    int32_t at = 0;
    while (live.items[at] != region) {
        at++;
    }
    live.items[at] = live.items[--live.count];
    PUSH(&simulator.arena, freed, region);
    munmap(region->data - ALIGNMENT, backing_size(region->size));
    if (region->pinned) {
        // Replacing the pages keeps their addresses taken.
        Span pages = {region->address - ALIGNMENT, paged_size(region->size)};
        if (mmap(host_pointer(pages.address), pages.size, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED) {
            protect_pages(pages, PROT_NONE);
        }
    }
    handle_release(region);
}

int64_t memory_in_use(void) {
    uint64_t bytes = 0;
    for (int32_t i = 0; i < live.count; i++) {
        bytes += live.items[i]->pinned ? 0 : live.items[i]->size;
    }
    return (int64_t)bytes;
}

Region *memory_find(uint64_t address) {
    for (int32_t i = 0; i < live.count; i++) {
        if (region_holds(live.items[i], address, 1)) {
            return live.items[i];
        }
    }
    return NULL;
}

Explanation memory_explain(uint64_t address, uint64_t size) {
    Explanation result;
    const Region *region = find_near(&live, address);
    if (region) {
        snprintf(result.text, sizeof result.text,
                 "%" PRIu64 " bytes at offset %" PRId64
                 " are out of bounds of an allocation of %" PRIu64,
                 size, (int64_t)(address - region->address), region->size);
    } else {
        snprintf(result.text, sizeof result.text, "address 0x%" PRIx64 " %s", address,
                 find_near(&freed, address) ? "has been freed" : "is in no allocation");
    }
    return result;
}

void region_forget_history(Region *region) {
    for (uint64_t i = 0; i < region->size; i++) {
        region->writers[i] = region->writers[i] < STAMP_OLD ? region->writers[i] : STAMP_OLD;
        region->readers[i] = STAMP_UNWRITTEN;
    }
}

void memory_forget_history(void) {
    for (int32_t i = 0; i < live.count && !simulator.options.sample; i++) {
        region_forget_history(live.items[i]);
    }
}

void memory_guard(Span span) {
    PUSH(&simulator.arena, guarded, span);
    protect_pages(span, PROT_NONE);
}

void memory_unguard(Span span) {
    for (int32_t i = 0; i < guarded.count; i++) {
        if (guarded.items[i].address == span.address && guarded.items[i].size == span.size) {
            guarded.items[i] = guarded.items[--guarded.count];
            break;
        }
    }
    if (memory_find(span.address)) {
        protect_pages(span, PROT_READ | PROT_WRITE);
    }
}
