#include "tests/allocation/allocator.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>

// These run before AddressSanitizer has started, and stand in for those of shared libraries too.
#define BARE __attribute__((no_sanitize("address", "undefined")))
#define REPLACEMENT BARE __attribute__((visibility("default")))

static _Thread_local struct {
    int64_t count, first_refused, last_refused;
    int64_t blocks, mappings;
} requests;

BARE static bool is_granted(void) {
    requests.count++;
    if (requests.count < requests.first_refused || requests.count > requests.last_refused) {
        return true;
    }
    errno = ENOMEM;
    return false;
}

BARE static void *counted(void *block, bool is_new) {
    requests.blocks += block && is_new;
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
// The real function is AddressSanitizer's where that is linked, and else glibc's.
#define DECLARE(Result, name, parameters) \
    Result __libc_##name parameters;      \
    __attribute__((weak)) Result __interceptor_##name parameters
#define REAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

DECLARE(void *, malloc, (size_t size));
DECLARE(void *, calloc, (size_t count, size_t size));
DECLARE(void *, realloc, (void *old, size_t size));
DECLARE(void *, memalign, (size_t alignment, size_t size));
DECLARE(void, free, (void *block));
__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);
void *__real_mmap(void *at, size_t size, int access, int flags, int file, off_t from);
int __real_munmap(void *at, size_t size);

REPLACEMENT void *malloc(size_t size) {
    return is_granted() ? counted(REAL(malloc)(size), true) : NULL;
}

REPLACEMENT void *calloc(size_t count, size_t size) {
    return is_granted() ? counted(REAL(calloc)(count, size), true) : NULL;
}

REPLACEMENT void *realloc(void *old, size_t size) {
    return is_granted() ? counted(REAL(realloc)(old, size), !old) : NULL;
}

REPLACEMENT void *aligned_alloc(size_t alignment, size_t size) {
    return is_granted() ? counted(REAL(memalign)(alignment, size), true) : NULL;
}

REPLACEMENT void free(void *block) {
    requests.blocks -= block != NULL;
    REAL(free)(block);
}

void *__wrap_mmap(void *at, size_t size, int access, int flags, int file, off_t from) {
    void *mapping = is_granted() ? __real_mmap(at, size, access, flags, file, from) : MAP_FAILED;
    requests.mappings += mapping != MAP_FAILED;
    return mapping;
}

int __wrap_munmap(void *at, size_t size) {
    requests.mappings--;
    return __real_munmap(at, size);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

void start_refusing(int64_t number, bool for_good) {
    requests.first_refused = requests.count + number;
    requests.last_refused = for_good ? INT64_MAX : requests.first_refused;
}

bool stop_refusing(void) {
    requests.last_refused = 0;
    return requests.count >= requests.first_refused;
}

int64_t memory_held(void) {
    // The sanitizer's strdup does not come through malloc, so its own count is the true one.
    return requests.mappings + (__sanitizer_get_current_allocated_bytes
                                    ? (int64_t)__sanitizer_get_current_allocated_bytes()
                                    : requests.blocks);
}
