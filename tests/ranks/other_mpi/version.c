// Enough of Open MPI to be taken for it. Any call but the first would be a mistake.
#include <stdio.h>
#include <stdlib.h>

#pragma GCC visibility push(default)

int MPI_Get_library_version(char *version, int *length) {
    *length = snprintf(version, 256, "Open MPI v4.1.4, package: Debian OpenMPI");
    return 0;
}

int MPI_Init(void) {
    abort();
}
