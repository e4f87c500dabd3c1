// Makes this thread's requests for memory fail: the library's own, Jansson's and the C library's.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Refuses the request of that number, counting from 1, and if `for_good` all after it.
void start_refusing(int64_t number, bool for_good);
// Returns whether any was refused.
bool stop_refusing(void);

// Changes when memory is allocated or mapped, and changes back when it is freed.
int64_t memory_held(void);
