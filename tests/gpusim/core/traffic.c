// Keeps the sets of sectors that a piece of work touches, and writes its line.
#include "tests/gpusim/core/traffic.h"

#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static GpusimWatcher *the_watcher;
static void *watchers_context;

void gpusim_watch(GpusimWatcher *watcher, void *context) {
    LOCK();
    the_watcher = watcher;
    watchers_context = context;
}

bool traffic_is_wanted(void) {
    return the_watcher || simulator.options.sample || getenv(TRAFFIC_VARIABLE);
}

static SectorGroup *find_group(Traffic *traffic, uint64_t number) {
    int32_t id = table_get(&traffic->group_ids, &number, sizeof number);
    if (id == NONE) {
        id = traffic->groups.count;
        table_set(&traffic->arena, &traffic->group_ids, &number, sizeof number, id);
        PUSH(&traffic->arena, traffic->groups, (SectorGroup){0});
    }
    return &traffic->groups.items[id];
}

void traffic_note(Traffic *traffic, Span span, bool writes) {
    Counts *counts = &traffic->counts;
    counts->bytes += (int64_t)span.size;
    uint64_t end = span.address + span.size;
    for (uint64_t sector = span.address / SECTOR_BYTES; sector * SECTOR_BYTES < end; sector++) {
        SectorGroup *group = find_group(traffic, sector / 64);
        uint64_t *touched = writes ? &group->written : &group->read;
        uint64_t bit = UINT64_C(1) << sector % 64;
        *(writes ? &counts->sectors_written : &counts->sectors_read) += !(*touched & bit);
        *touched |= bit;
    }
}

// In one write, so that the lines of several processes do not mix.
static void append_line(const char *path, const Text *line) {
    int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0 || write(file, line->data, line->length) != (ssize_t)line->length) {
        device_fault(cudaSuccess, "cannot write to the file of --traffic");
    }
    if (file >= 0) {
        close(file);
    }
}

void traffic_finish(Traffic *traffic, const char *format, ...) {
    Text line = {.arena = &traffic->arena};
    va_list arguments;
    va_start(arguments, format);
    text_print(&line, "{%s", arena_format_list(&traffic->arena, format, arguments));
    va_end(arguments);
#define X(name)                                                         \
    text_print(&line, ",\"" #name "\":%" PRId64, traffic->counts.name); \
    simulator.counters.name += traffic->counts.name;
    GPUSIM_TRAFFIC(X)
#undef X
    text_print(&line, "}\n");
    const char *path = getenv(TRAFFIC_VARIABLE);
    if (path) {
        append_line(path, &line);
    }
    if (the_watcher) {
        the_watcher(watchers_context, text_string(&line));
    }
    arena_release(&traffic->arena);
}
