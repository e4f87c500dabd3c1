// Reads declared tensors, and finds them by address.
#include "tests/gpusim/core/tensors.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

// Sorted, with offsets for addresses, until an allocation adopts them.
static ARRAY(Span) declared;
static bool known;

static int compare_starts(const void *a, const void *b) {
    uint64_t first = ((const Span *)a)->address;
    uint64_t second = ((const Span *)b)->address;
    return (first > second) - (first < second);
}

static void declare(uint64_t first, uint64_t end) {
    int32_t at = 0;
    while (at < declared.count && declared.items[at].address != first) {
        at++;
    }
    if (at == declared.count) {
        PUSH(&simulator.arena, declared, (Span){first, end - first});
    } else if (end - first > declared.items[at].size) {
        declared.items[at].size = end - first;
    }
}

bool gpusim_declare_tensors(const char *text) {
    LOCK();
    declared.count = 0;
    for (const char *at = strchr(text, '['); at; at = strchr(at + 1, '[')) {
        char *rest;
        uint64_t first = strtoull(at + 1, &rest, 10);
        uint64_t end = strncmp(rest, "..", 2) == 0 ? strtoull(rest + 2, &rest, 10) : 0;
        if (end > first && *rest == ']') {
            declare(first, end);
        }
    }
    if (declared.count) {
        qsort(declared.items, (size_t)declared.count, sizeof(Span), compare_starts);
    }
    return declared.count > 0;
}

static void read_named_file(void) {
    static bool done;
    const char *path = getenv(TENSORS_VARIABLE);
    if (done || !path) {
        return;
    }
    done = true;
    char *text;
    size_t size;
    Error error;
    if (!file_read(path, INT32_MAX, &text, &size, &error)) {
        violation(cudaSuccess, "%s", error.message);
        return;
    }
    if (!gpusim_declare_tensors(text)) {
        violation(cudaSuccess, "%s declares no tensor", path);
    }
    free(text);
}

void tensors_adopt(Region *region) {
    read_named_file();
    for (int32_t i = 0; i < declared.count; i++) {
        if (declared.items[i].address + declared.items[i].size > region->size) {
            return;
        }
    }
    region->tensors = NEW(&simulator.arena, Span, declared.count);
    region->tensor_count = declared.count;
    // A pointer into the middle of one temporary may be the start of another, at another time.
    uint64_t end = 0;
    for (int32_t i = 0; i < declared.count; i++) {
        Span tensor = declared.items[i];
        end = end > tensor.address + tensor.size ? end : tensor.address + tensor.size;
        region->tensors[i] = (Span){region->address + tensor.address, end - tensor.address};
        known = true;
    }
    declared.count = 0;
}

bool tensors_are_known(void) {
    return known;
}

const Span *tensor_starting_at(uint64_t address) {
    const Region *region = memory_find(address);
    if (!region || !region->tensor_count) {
        return NULL;
    }
    return bsearch(&(Span){address, 0}, region->tensors, (size_t)region->tensor_count, sizeof(Span),
                   compare_starts);
}

bool tensors_allow(Span span) {
    const Region *region = memory_find(span.address);
    for (int32_t i = 0; region && i < region->tensor_count; i++) {
        if (span_holds(region->tensors[i], span)) {
            return true;
        }
    }
    return !region || !region->tensor_count;
}
