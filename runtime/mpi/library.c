#include "runtime/mpi/library.h"

#include "base/integer.h"
#include "runtime/transport.h"

#include <dlfcn.h>
#include <string.h>

#ifndef MPICH
#error "mpi.h must be MPICH's"
#endif

typedef struct {
    const char *name;
    size_t offset; // In Mpi.
} Symbol;

#define X(name) {#name, offsetof(Mpi, name)},
static const Symbol symbols[] = {MPI_FUNCTIONS(X)};
#undef X

// The program's own MPI comes first. One that it loaded privately, as Python does, is found by
// name.
static void *open_library(bool may_load) {
    static const char *const names[] = {"libmpich.so.12", "libmpi.so.12"};
    void *library = dlsym(RTLD_DEFAULT, "MPI_Init") ? dlopen(NULL, RTLD_NOW) : NULL;
    for (int i = 0; !library && i < COUNT_OF(names); i++) {
        library = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
    }
    for (int i = 0; !library && may_load && i < COUNT_OF(names); i++) {
        // MPI's plug-ins expect its symbols to be global.
        library = dlopen(names[i], RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
    }
    return library;
}

// Handles are numbers in MPICH and pointers in Open MPI, so a wrong guess would crash.
static bool check_interface(void *library, Failure *failure) {
    static const char *const family[] = {"MPICH", "Intel(R) MPI"};
    __typeof__(MPI_Get_library_version) *describe;
    void *function = dlsym(library, "MPI_Get_library_version");
    memcpy(&describe, &function, sizeof function);
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "unknown";
    int length;
    if (describe) {
        describe(version, &length);
    }
    bool fits = strncmp(version, "MVAPICH", strlen("MVAPICH")) == 0;
    for (int i = 0; i < COUNT_OF(family); i++) {
        fits |= strstr(version, family[i]) != NULL;
    }
    return fits || FAIL_AS(failure, AMPC_NO_DEVICE,
                           "this process's MPI is `%.*s`, and ampc needs MPICH or a library with "
                           "its binary interface",
                           (int)strcspn(version, ",\n"), version);
}

static bool resolve(Mpi *mpi, void *library, Failure *failure) {
    for (int i = 0; i < COUNT_OF(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function) {
            return FAIL_AS(failure, AMPC_NO_DEVICE, "this MPI has no %s; MPI 3 is needed",
                           symbols[i].name);
        }
        memcpy((char *)mpi + symbols[i].offset, &function, sizeof function);
    }
    return true;
}

bool mpi_find(Mpi *mpi, bool may_load, Failure *failure) {
    void *library = open_library(may_load);
    if (!library) {
        return may_load ? FAIL_AS(failure, AMPC_NO_DEVICE,
                                  "MPICH is not installed: neither libmpich.so.12 nor libmpi.so.12 "
                                  "loads (on Debian, install mpich)")
                        : REFUSE(failure, "a communicator was given, but this process has loaded "
                                          "no MPI with MPICH's binary interface");
    }
    bool found = check_interface(library, failure) && resolve(mpi, library, failure);
    dlclose(library);
    return found;
}

bool mpi_check(const Mpi *mpi, int result, const char *call, Failure *failure) {
    if (result == MPI_SUCCESS) {
        return true;
    }
    char words[MPI_MAX_ERROR_STRING] = "";
    int length;
    mpi->MPI_Error_string(result, words, &length);
    return FAIL_AS(failure, AMPC_RANK_FAILED, "%s failed: %s", call, words);
}

bool world_start(const void **communicator, Failure *failure) {
    static const MPI_Comm world = MPI_COMM_WORLD;
    *communicator = &world;
    Mpi mpi;
    int provided;
    return mpi_find(&mpi, true, failure) &&
           MPI_CALL(&mpi, failure, MPI_Init_thread, NULL, NULL, MPI_THREAD_FUNNELED, &provided);
}

void world_finish(void) {
    Mpi mpi;
    Failure ignored;
    if (mpi_find(&mpi, false, &ignored)) {
        mpi.MPI_Finalize();
    }
}

void world_abort(int status) {
    Mpi mpi;
    Failure ignored;
    if (mpi_find(&mpi, false, &ignored)) {
        mpi.MPI_Abort(MPI_COMM_WORLD, status);
    }
}
