// Lets SIGINT and SIGTERM ask a run to stop at the end of its window. A second one ends it at once.
#pragma once

#include <stdbool.h>

void interrupt_catch(void);
bool interrupt_was_caught(void);
// Ends the process by the signal that was caught, so that a shell's loop or `&&` stops too.
_Noreturn void interrupt_end_process(void);
