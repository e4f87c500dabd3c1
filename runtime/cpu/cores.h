#pragma once

// How many threads this process can keep busy, given its affinity and its control group's quota.
int usable_cores(void);
