// Sizes that suit the CPU's caches, and hints to them. They change no result.
#pragma once

#include "codegen/emitter.h"

enum {
    CACHE_LINE_BYTES = 64,
    LINE_SINGLES = CACHE_LINE_BYTES / sizeof(float),
};

// The least number of f32 from `count` on that is an odd number of cache lines. Rows that are so
// far apart spread over all the sets of a cache.
int64_t odd_lines(int64_t count);

// Starts fetching the line that lies `bytes` past the address, which need not exist.
void cache_prefetch_past(Emitter *emitter, LLVMValueRef address, int64_t bytes);
// Starts fetching what an index would name `rows` rows and `columns` columns past the point, which
// may lie outside the buffer. It does nothing unless the index steps evenly along rows and columns.
void cache_prefetch(Emitter *emitter, int32_t slot, IndexId index, int64_t rows, int64_t columns);

// Whether the slot is only written, and in rows of whole cache lines.
bool cache_can_bypass(const Kernel *kernel, int32_t slot);
// Makes the stores to the slot that have been emitted go straight to memory, which saves reading
// their lines first. It must come after the last of them has run.
void cache_bypass(Emitter *emitter, int32_t slot);
// Whether it can, and the write is too large to stay cached, in a kernel of so many rows.
bool cache_is_large_write(const Kernel *kernel, const Write *write, int64_t rows);
void cache_bypass_large_writes(Emitter *emitter, int64_t rows);
