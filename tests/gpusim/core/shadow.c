// The ordering rules between two accesses to a byte. Every access of every thread comes here.
#include "tests/gpusim/core/shadow.h"

#include <inttypes.h>

#define INLINE static inline __attribute__((always_inline))

static Stamp epoch = STAMP_EPOCH;

bool stamps_remain(void) {
    return epoch < UINT32_MAX - 2 * STAMP_EPOCH;
}

void stamps_restart(void) {
    memory_forget_history();
    epoch = STAMP_EPOCH;
}

Stamp stamps_next_epoch(void) {
    return epoch += STAMP_EPOCH;
}

INLINE uint32_t thread_of(Stamp stamp) {
    return stamp % STAMP_EPOCH / STAMP_THREAD;
}

static bool was_released(const Observer *observer, Stamp other) {
    for (int32_t i = observer->release_count - 1; i >= 0; i--) {
        const Release *release = &observer->releases[i];
        bool by_fencer = thread_of(other) / 32 == thread_of(release->fence) / 32 &&
                         (release->lanes >> thread_of(other) % 32 & 1);
        Stamp limit = by_fencer ? release->fence / STAMP_EPOCH * STAMP_EPOCH : release->phase;
        if (other >= release->block && other < limit) {
            return true;
        }
    }
    return false;
}

// Whether the other access happens before one of this thread. With `many`, it stands for several.
INLINE bool is_ordered(const Observer *observer, uint32_t thread, Stamp other, bool many) {
    if (other < observer->launch) {
        return other < observer->settled || !observer->rival(other);
    }
    if (other < observer->block) {
        return was_released(observer, other);
    }
    return other < observer->phase || (thread_of(other) == thread && !many) ||
           (thread_of(other) / 32 == thread / 32 && other < observer->warp);
}

INLINE Finding judge_writer(Observer *observer, uint32_t thread, Stamp writer, Stamp flags) {
    if (writer < STAMP_OLD) {
        return writer == STAMP_IN_FLIGHT ? ACCESS_IN_FLIGHT : ACCESS_UNWRITTEN;
    }
    bool in_launch = writer >= observer->launch;
    if (in_launch && (flags & STAMP_NONCOHERENT)) {
        return ACCESS_NONCOHERENT;
    }
    if ((in_launch && (writer & flags & STAMP_STRONG)) ||
        is_ordered(observer, thread, writer, false)) {
        return ACCESS_FINE;
    }
    observer->conflict = writer;
    return ACCESS_AFTER_WRITE;
}

INLINE Finding judge_reader(Observer *observer, uint32_t thread, Stamp reader, Stamp flags) {
    (void)flags;
    if (reader >= observer->launch && (reader & STAMP_NONCOHERENT)) {
        return ACCESS_NONCOHERENT;
    }
    if (is_ordered(observer, thread, reader, reader & STAMP_MANY)) {
        return ACCESS_FINE;
    }
    observer->conflict = reader;
    return ACCESS_AFTER_READ;
}

typedef Finding Judge(Observer *observer, uint32_t thread, Stamp other, Stamp flags);

// The worst finding among some bytes, which nearly always share one stamp.
INLINE Finding judge_all(Judge *judge, Observer *observer, uint32_t thread, const Stamp *stamps,
                         uint64_t size, Stamp flags) {
    Stamp difference = 0;
    for (uint64_t i = 0; i < size; i++) {
        difference |= stamps[i] ^ stamps[0];
    }
    Finding worst = judge(observer, thread, stamps[0], flags);
    for (uint64_t i = 1; difference && i < size && worst <= ACCESS_UNWRITTEN; i++) {
        if (stamps[i] != stamps[i - 1]) {
            Finding finding = judge(observer, thread, stamps[i], flags);
            worst = finding > worst ? finding : worst;
        }
    }
    return worst;
}

// Of two reads in a launch, keeps the one that a later write is less likely to be ordered after.
INLINE Stamp merge_readers(const Observer *observer, Stamp old, Stamp own) {
    Stamp noncoherent = (old | own) & STAMP_NONCOHERENT;
    Stamp many = thread_of(old) != thread_of(own) ? STAMP_MANY : 0;
    Stamp merged = old >= observer->block && old < observer->phase ? own : old | many;
    return old < observer->launch ? own : merged | noncoherent;
}

INLINE Finding check_read(Observer *observer, uint32_t thread, const Region *region,
                          uint64_t offset, uint64_t size, Stamp flags) {
    Finding finding =
        judge_all(judge_writer, observer, thread, region->writers + offset, size, flags);
    // A strong read may rightly overlap another thread's strong write, so it leaves no trace.
    if (!(flags & STAMP_STRONG)) {
        const Observer fixed = *observer;
        Stamp *readers = region->readers + offset;
        for (uint64_t i = 0; i < size; i++) {
            readers[i] =
                merge_readers(&fixed, readers[i], fixed.now + thread * STAMP_THREAD + flags);
        }
    }
    return finding;
}

INLINE Finding check_write(Observer *observer, uint32_t thread, const Region *region,
                           uint64_t offset, uint64_t size, Stamp flags) {
    Stamp *writers = region->writers + offset;
    Finding finding = judge_all(judge_writer, observer, thread, writers, size, flags);
    if (finding <= ACCESS_UNWRITTEN) {
        finding = judge_all(judge_reader, observer, thread, region->readers + offset, size, flags);
    }
    stamps_fill(writers, size, observer->now + thread * STAMP_THREAD + flags);
    return finding;
}

// The usual sizes get loops of constant length.
#define BY_SIZE(check)                                                 \
    (size == 4    ? check(observer, thread, region, offset, 4, flags)  \
     : size == 16 ? check(observer, thread, region, offset, 16, flags) \
     : size == 8  ? check(observer, thread, region, offset, 8, flags)  \
     : size == 2  ? check(observer, thread, region, offset, 2, flags)  \
                  : check(observer, thread, region, offset, size, flags))

Finding shadow_read(Observer *observer, uint32_t thread, const Region *region, uint64_t offset,
                    uint64_t size, Stamp flags) {
    return simulator.options.sample ? ACCESS_FINE : BY_SIZE(check_read);
}

Finding shadow_write(Observer *observer, uint32_t thread, const Region *region, uint64_t offset,
                     uint64_t size, Stamp flags) {
    return simulator.options.sample ? ACCESS_FINE : BY_SIZE(check_write);
}

static Explanation explain_race(const Observer *observer, const char *access) {
    Explanation result;
    Stamp other = observer->conflict;
    if (other < observer->launch) {
        snprintf(result.text, sizeof result.text,
                 "races with a %s by %s: no stream, event or graph edge orders them", access,
                 observer->rival(other));
    } else {
        snprintf(result.text, sizeof result.text, "races with a %s by thread %u of %s", access,
                 thread_of(other),
                 other < observer->block ? "another block, with no fences between"
                                         : "this block, with no barrier between");
    }
    return result;
}

Explanation shadow_explain(const Observer *observer, Finding finding) {
    switch (finding) {
    case ACCESS_FINE:
        break;
    case ACCESS_UNWRITTEN:
        return (Explanation){"reads bytes that were never written"};
    case ACCESS_AFTER_WRITE:
        return explain_race(observer, "write");
    case ACCESS_AFTER_READ:
        return explain_race(observer, "read");
    case ACCESS_IN_FLIGHT:
        return (Explanation){"touches the destination of a cp.async before the wait for it"};
    case ACCESS_NONCOHERENT:
        return (Explanation){
            "touches bytes that this launch both writes and reads by ld.global.nc"};
    }
    return (Explanation){""};
}

static bool is_partly_written(const Stamp *writers, uint64_t size) {
    for (uint64_t i = 0; i < size; i++) {
        if (writers[i] != STAMP_UNWRITTEN) {
            return true;
        }
    }
    return false;
}

static uint8_t *access_span(Observer *observer, Span span, bool writes, bool partly,
                            const char *what) {
    const Region *region = memory_find(span.address);
    if (!region || !region_holds(region, span.address, span.size)) {
        device_fault(cudaErrorIllegalAddress, "%s: %s", what,
                     memory_explain(span.address, span.size).text);
        return NULL;
    }
    uint64_t offset = span.address - region->address;
    if (writes && simulator.options.sample) {
        stamps_fill(region->writers + offset, span.size, STAMP_OLD);
    }
    Finding finding =
        (writes ? shadow_write : shadow_read)(observer, 0, region, offset, span.size, 0);
    if (finding == ACCESS_FINE || (finding == ACCESS_UNWRITTEN && partly &&
                                   is_partly_written(region->writers + offset, span.size))) {
        return region->data + offset;
    }
    device_fault(cudaErrorLaunchFailure, "%s, %" PRIu64 " bytes at offset %" PRIu64 ", %s", what,
                 span.size, offset, shadow_explain(observer, finding).text);
    return NULL;
}

const uint8_t *device_read(Observer *observer, Span span, bool partly, const char *what) {
    return access_span(observer, span, false, partly, what);
}

uint8_t *device_write(Observer *observer, Span span, const char *what) {
    return access_span(observer, span, true, false, what);
}

Stamp *writers_of(Span span) {
    const Region *region = memory_find(span.address);
    return region->writers + (span.address - region->address);
}
