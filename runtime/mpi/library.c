#include "runtime/mpi/library.h"

#include "base/integer.h"
#include "runtime/transport.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a Handle must begin with MPICH's int");

enum {
    THREAD_FUNNELED = 1,
    LONGEST_TEXT = 8192, // That either gives for its version or an error.
};

static const MpiDialect mpich = {sizeof(int), .in_place = -1, .any_source = -2, .type_shared = 1,
                                 .source_word = 2};
static const MpiDialect open_mpi = {sizeof(void *), .in_place = 1, .any_source = -1,
                                    .type_shared = 0, .source_word = 0};

// Open MPI's is the last.
static const char *const sonames[] = {"libmpich.so.12", "libmpi.so.12", "libmpi.so.40"};

typedef struct {
    const char *name;
    size_t offset; // In Mpi.
} Symbol;

#define X(name, parameters) {#name, offsetof(Mpi, name)},
static const Symbol functions[] = {MPI_FUNCTIONS(X)};
#undef X
#define X(name, number, symbol) {symbol, offsetof(Mpi, name)},
static const Symbol open_mpi_handles[] = {MPI_HANDLES(X)};
#undef X

// One that the program loaded privately, as Python does, is found by name.
static void *open_loaded(void) {
    void *library = dlsym(RTLD_DEFAULT, "MPI_Init") ? dlopen(NULL, RTLD_NOW) : NULL;
    for (int i = 0; !library && i < COUNT_OF(sonames); i++) {
        library = dlopen(sonames[i], RTLD_NOW | RTLD_NOLOAD);
    }
    return library;
}

static bool resolve(Mpi *mpi, void *library, const Symbol *symbols, int count, Failure *failure) {
    for (int i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) {
            return FAIL_AS(failure, AMPC_NO_DEVICE, "this MPI has no %s; MPI 3 is needed",
                           symbols[i].name);
        }
        memcpy((char *)mpi + symbols[i].offset, &address, sizeof address);
    }
    return true;
}

// A wrong guess would crash.
static bool learn_dialect(Mpi *mpi, void *library, Failure *failure) {
    if (dlsym(library, "ompi_mpi_comm_world")) {
        mpi->dialect = open_mpi;
        return resolve(mpi, library, open_mpi_handles, COUNT_OF(open_mpi_handles), failure);
    }
    mpi->dialect = mpich;
#define X(name, number, symbol) mpi->name = number;
    MPI_HANDLES(X)
#undef X
    int (*describe)(char *, int *);
    void *function = dlsym(library, "MPI_Get_library_version");
    memcpy(&describe, &function, sizeof function);
    char version[LONGEST_TEXT] = "unknown";
    int length;
    if (describe) {
        describe(version, &length);
    }
    return strstr(version, "MPICH") || strstr(version, "MVAPICH") ||
           strstr(version, "Intel(R) MPI") ||
           FAIL_AS(failure, AMPC_NO_DEVICE,
                   "this process's MPI is `%.*s`, and ampc needs Open MPI, MPICH or a library with "
                   "the binary interface of either",
                   (int)strcspn(version, ",\n"), version);
}

bool mpi_find(Mpi *mpi, Failure *failure) {
    void *library = open_loaded();
    if (!library) {
        return REFUSE(failure, "a communicator was given, but this process has loaded no MPI");
    }
    bool found = learn_dialect(mpi, library, failure) &&
                 resolve(mpi, library, functions, COUNT_OF(functions), failure);
    dlclose(library);
    return found;
}

bool mpi_check(const Mpi *mpi, int result, const char *call, Failure *failure) {
    if (result == 0) {
        return true;
    }
    char words[LONGEST_TEXT] = "";
    int length;
    mpi->MPI_Error_string(result, words, &length);
    return FAIL_AS(failure, AMPC_RANK_FAILED, "%s failed: %s", call, words);
}

// Open MPI talks to a launcher by PMIx, and MPICH by PMI. Some builds of either work under the
// other's launcher, so that one is the second choice.
static bool load(Failure *failure) {
    bool prefers_open_mpi =
        getenv("OMPI_COMM_WORLD_SIZE") || (getenv("PMIX_RANK") && !getenv("PMI_SIZE"));
    void *library = open_loaded();
    int first = prefers_open_mpi ? COUNT_OF(sonames) - 1 : 0;
    for (int i = 0; !library && i < COUNT_OF(sonames); i++) {
        // MPI's plug-ins expect its symbols to be global.
        library = dlopen(sonames[(first + i) % COUNT_OF(sonames)],
                         RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
    }
    if (library) {
        dlclose(library);
    }
    return library || FAIL_AS(failure, AMPC_NO_DEVICE,
                              "MPI is not installed: none of %s, %s and %s loads (on Debian, "
                              "install openmpi-bin or mpich)",
                              sonames[0], sonames[1], sonames[2]);
}

bool world_start(const void **communicator, Failure *failure) {
    static Handle world;
    Mpi mpi;
    int provided;
    if (!load(failure) || !mpi_find(&mpi, failure)) {
        return false;
    }
    world = mpi.MPI_COMM_WORLD;
    *communicator = &world;
    return MPI_CALL(&mpi, failure, MPI_Init_thread, NULL, NULL, THREAD_FUNNELED, &provided);
}

void world_finish(void) {
    Mpi mpi;
    Failure ignored;
    if (!world_stall() && mpi_find(&mpi, &ignored)) {
        mpi.MPI_Finalize();
    }
}

// MPICH's launcher drops what it has not read when a rank aborts, and that is the reason why.
static void let_launcher_read(void) {
    int unread = 1;
    for (int tries = 0; unread > 0 && tries < 50; tries++) {
        nanosleep(&(struct timespec){.tv_nsec = 100L * 1000 * 1000}, NULL);
        unread = ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 ? unread : 0;
    }
}

void world_abort(int status) {
    Mpi mpi;
    Failure ignored;
    let_launcher_read();
    if (mpi_find(&mpi, &ignored)) {
        mpi.MPI_Abort(mpi.MPI_COMM_WORLD, status);
    }
}
