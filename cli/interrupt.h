// Lets SIGINT and SIGTERM ask a run to stop at the end of its window. A second one ends it at once.
#pragma once

#include "cli/team.h"

void interrupt_catch(void);
// Collective. Gives the signal that any rank has caught, or 0.
bool interrupt_poll(Ranks *ranks, int32_t *number, Error *error);
// Ends the process by the signal that was caught, so that a shell's loop or `&&` stops too.
_Noreturn void interrupt_end_process(void);
