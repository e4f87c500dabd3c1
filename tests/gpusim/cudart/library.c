// Loading PTX and launching its kernels.
#include "base/integer.h"
#include "tests/gpusim/cudart/call.h"
#include "tests/gpusim/cudart/ptxas.h"
#include "tests/gpusim/ptx/module.h"

#include <string.h>

#define LIBRARY_KIND "library"

enum {
    ASSUMED_REGISTERS = 32 // Without ptxas.
};

typedef struct CUlib_st Library;

// A handle that lives and dies with its library.
typedef struct CUkern_st {
    Library *library;
    const Entry *entry; // NULL if the library is bad.
    const char *name;   // "kernel NAME"
    bool loaded;
    KernelFacts facts;
    int dynamic_shared_limit;
} Kernel;

struct CUlib_st {
    Module module;
    const char *report; // Of ptxas, or NULL.
    cudaError_t status; // What loading it gives, at first use.
    const char *message;
    char *log;
    size_t log_size;
};

static ARRAY(Kernel *) kernels;

// The newest .version that a driver takes.
static int newest_ptx_version(void) {
    static const int twelve[] = {80, 81, 82, 83, 84, 85, 85, 85, 87, 88};
    int driver = simulator_driver_version();
    int minor = driver % 1000 / 10;
    return driver >= 13000 ? 90 + minor : twelve[min_of(minor, COUNT_OF(twelve) - 1)];
}

static bool assemble(Library *library, const char *text, Error *error) {
    Module *module = &library->module;
    for (const Chip *chip = simulator_chips; chip->capability; chip++) {
        bool fits = module->exact_target ? chip->capability == module->target
                                         : chip->capability >= module->target;
        if (chip != simulator_chip() && !(fits && simulator.options.ptxas == PTXAS_ALL)) {
            continue;
        }
        const char *report = ptxas_assemble(&module->arena, text, chip->capability, error);
        if (!report) {
            return false;
        }
        library->report = chip == simulator_chip() ? report : library->report;
    }
    return true;
}

static cudaError_t compile(Library *library, const char *text, Error *error) {
    const Module *module = &library->module;
    int capability = simulator_chip()->capability;
    if (!module_parse(&library->module, text, error)) {
        return cudaErrorInvalidPtx;
    }
    if (module->version > newest_ptx_version()) {
        error_set(error, "the driver does not know PTX %d.%d", module->version / 10,
                  module->version % 10);
        return cudaErrorUnsupportedPtxVersion;
    }
    if (module->target > capability || (module->exact_target && module->target != capability)) {
        error_set(error, "code for sm_%d cannot run on sm_%d", module->target, capability);
        return cudaErrorNoKernelImageForDevice;
    }
    return simulator.options.ptxas == PTXAS_OFF || assemble(library, text, error)
               ? cudaSuccess
               : cudaErrorInvalidPtx;
}

// An old driver or chip is the user's lot, and so no violation.
static cudaError_t finish_loading(const Library *library) {
    if (library->status != cudaSuccess && library->log) {
        snprintf(library->log, library->log_size, "%s", library->message);
    }
    if (library->status == cudaErrorInvalidPtx) {
        return violation(library->status, "bad PTX: %s", library->message);
    }
    return note_status(library->status);
}

static void unload(Library *library) {
    module_release(&library->module);
    handle_release(library);
    int32_t kept = 0;
    for (int32_t i = 0; i < kernels.count; i++) {
        if (kernels.items[i]->library != library) {
            kernels.items[kept++] = kernels.items[i];
        }
    }
    kernels.count = kept;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                enum cudaJitOption *jitOptions, void **jitOptionsValues,
                                unsigned int numJitOptions, enum cudaLibraryOption *libraryOptions,
                                void **libraryOptionValues, unsigned int numLibraryOptions) {
    ENTER();
    REQUIRE(library && code);
    REQUIRE(numJitOptions == 0 || (jitOptions && jitOptionsValues));
    REQUIRE(numLibraryOptions == 0 || (libraryOptions && libraryOptionValues));
    TRY(capture_forbid("a library was loaded"));
    Library *loaded = handle_create(LIBRARY_KIND, sizeof *loaded);
    for (unsigned int i = 0; i < numJitOptions; i++) {
        if (jitOptions[i] == cudaJitErrorLogBuffer) {
            loaded->log = jitOptionsValues[i];
        } else if (jitOptions[i] == cudaJitErrorLogBufferSizeBytes) {
            loaded->log_size = (uintptr_t)jitOptionsValues[i];
        }
    }
    Error error = {""};
    loaded->status = compile(loaded, code, &error);
    loaded->message = arena_format(&loaded->module.arena, "%s", error.message);
    if (loaded->status != cudaSuccess && simulator.options.load == LOAD_EAGER) {
        cudaError_t status = finish_loading(loaded);
        unload(loaded);
        return status;
    }
    *library = loaded;
    return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
    LOCK();
    cudaError_t status = simulator_admit();
    REQUIRE_HANDLE(library, LIBRARY_KIND);
    TRY(capture_forbid("a library was unloaded"));
    unload(library);
    return status;
}

static const Entry *find_entry(const Module *module, const char *name) {
    for (int32_t i = 0; i < module->entries.count; i++) {
        if (strcmp(module->entries.items[i]->name, name) == 0) {
            return module->entries.items[i];
        }
    }
    return NULL;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
    ENTER();
    REQUIRE_HANDLE(library, LIBRARY_KIND);
    REQUIRE(pKernel && name);
    const Entry *entry = library->status ? NULL : find_entry(&library->module, name);
    if (!entry && !library->status) {
        return note_status(cudaErrorSymbolNotFound);
    }
    for (int32_t i = 0; i < kernels.count; i++) {
        if (kernels.items[i]->library == library && kernels.items[i]->entry == entry) {
            *pKernel = kernels.items[i];
            return cudaSuccess;
        }
    }
    Arena *arena = &library->module.arena;
    const char *report = library->report ? library->report : "";
    *pKernel = NEW(&simulator.arena, Kernel, 1);
    **pKernel = (Kernel){
        .library = library,
        .entry = entry,
        .name = arena_format(&simulator.arena, "kernel %s", name),
        .facts = {.registers = ptxas_figure(arena, report, name, "registers"),
                  .spilled_bytes = ptxas_figure(arena, report, name, "bytes spill stores")},
        .dynamic_shared_limit = entry ? DEFAULT_SHARED_BYTES - (int)entry->shared_bytes : 0,
    };
    PUSH(&simulator.arena, kernels, *pKernel);
    return cudaSuccess;
}

// Checks the handle, and loads the kernel at its first use.
static cudaError_t use_kernel(const void *handle, Kernel **result) {
    int32_t at = 0;
    while (at < kernels.count && kernels.items[at] != handle) {
        at++;
    }
    if (at == kernels.count) {
        violation(cudaErrorInvalidResourceHandle, "%p is not a kernel of a live library", handle);
        return cudaErrorInvalidResourceHandle;
    }
    Kernel *kernel = *result = kernels.items[at];
    if (!kernel->loaded) {
        TRY(capture_forbid("the first use of a kernel"));
        TRY(finish_loading(kernel->library));
        kernel->loaded = true;
    }
    return cudaSuccess;
}

static int count_registers(const Kernel *kernel) {
    return kernel->facts.registers ? kernel->facts.registers : ASSUMED_REGISTERS;
}

static int64_t threads_for_registers(const Kernel *kernel) {
    return min_of(warps_for_registers(count_registers(kernel)) * WARP_SIZE, MAX_BLOCK_THREADS);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    ENTER();
    REQUIRE(attr);
    Kernel *kernel;
    TRY(use_kernel(func, &kernel));
    const Entry *entry = kernel->entry;
    const uint64_t *required = entry->required_threads;
    int64_t declared =
        (int64_t)(required[0] ? required[0] * required[1] * required[2] : entry->max_threads);
    *attr = (struct cudaFuncAttributes){
        .sharedSizeBytes = entry->shared_bytes,
        .localSizeBytes = entry->local_bytes,
        .maxThreadsPerBlock =
            (int)min_of(threads_for_registers(kernel), declared ? declared : INT32_MAX),
        .numRegs = count_registers(kernel),
        .ptxVersion = kernel->library->module.target,
        .binaryVersion = simulator_chip()->capability,
        .maxDynamicSharedSizeBytes = kernel->dynamic_shared_limit,
        .preferredShmemCarveout = cudaSharedmemCarveoutDefault,
    };
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    ENTER();
    TRY(capture_forbid("an attribute was changed"));
    Kernel *kernel;
    TRY(use_kernel(func, &kernel));
    if (attr == cudaFuncAttributePreferredSharedMemoryCarveout) {
        REQUIRE(value >= -1 && value <= 100);
        return cudaSuccess;
    }
    REQUIRE(attr == cudaFuncAttributeMaxDynamicSharedMemorySize && value >= 0);
    int limit = simulator_chip()->shared_opt_in;
    if (value > limit - (int)kernel->entry->shared_bytes) {
        return violation(cudaErrorInvalidValue,
                         "the chip has only %d bytes of shared memory for a block", limit);
    }
    kernel->dynamic_shared_limit = value;
    return cudaSuccess;
}

static cudaError_t check_configuration(const Kernel *kernel, dim3 grid, dim3 block, size_t shared) {
    const Entry *entry = kernel->entry;
    const uint64_t *required = entry->required_threads;
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    if (grid.x - 1 >= INT32_MAX || grid.y - 1 >= UINT16_MAX || grid.z - 1 >= UINT16_MAX ||
        block.x > MAX_BLOCK_THREADS || block.y > MAX_BLOCK_THREADS || block.z > MAX_BLOCK_DEPTH ||
        threads - 1 >= MAX_BLOCK_THREADS) {
        return violation(cudaErrorInvalidConfiguration,
                         "%s: grid (%u,%u,%u) of blocks (%u,%u,%u) is outside the limits",
                         kernel->name, grid.x, grid.y, grid.z, block.x, block.y, block.z);
    }
    if (entry->max_threads && threads > entry->max_threads) {
        return violation(cudaErrorInvalidValue, "%s: the block exceeds .maxntid", kernel->name);
    }
    if (required[0] &&
        (block.x != required[0] || block.y != required[1] || block.z != required[2])) {
        return violation(cudaErrorInvalidValue, "%s: the block is not .reqntid", kernel->name);
    }
    if ((int64_t)threads > threads_for_registers(kernel)) {
        return violation(cudaErrorLaunchOutOfResources, "%s: too many threads of %d registers",
                         kernel->name, count_registers(kernel));
    }
    if (shared > (size_t)kernel->dynamic_shared_limit) {
        return violation(cudaErrorInvalidValue,
                         "%s: %zu bytes of dynamic shared memory, but it has opted in to %d",
                         kernel->name, shared, kernel->dynamic_shared_limit);
    }
    return cudaSuccess;
}

// CUDA is not told how many arguments there are, so only a bad pointer shows.
static cudaError_t check_arguments(const Kernel *kernel, void **arguments) {
    for (int32_t i = 0; i < kernel->entry->parameters.count; i++) {
        const Region *region = arguments ? memory_find((uintptr_t)arguments[i]) : NULL;
        if (!arguments || !arguments[i] || (region && !region->pinned)) {
            return violation(cudaErrorInvalidValue,
                             "%s: argument %d does not point to a value on the host", kernel->name,
                             i);
        }
    }
    return cudaSuccess;
}

typedef struct {
    Work work;
    const Library *library;
    Launch launch;
    uint8_t parameters[];
} KernelWork;

static void run_kernel(const Work *work, Observer *observer) {
    const KernelWork *kernel = (const KernelWork *)work;
    if (handle_is_live(kernel->library, LIBRARY_KIND)) {
        launch_run(&kernel->launch, observer);
    } else {
        device_fault(cudaErrorLaunchFailure, "%s runs after its library was unloaded", work->name);
    }
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
    ENTER();
    TRY(stream_check(stream));
    Kernel *kernel;
    TRY(use_kernel(func, &kernel));
    TRY(check_configuration(kernel, gridDim, blockDim, sharedMem));
    TRY(check_arguments(kernel, args));
    const Entry *entry = kernel->entry;
    KernelWork *work = work_create(sizeof *work + entry->parameter_bytes, kernel->name, run_kernel);
    work->library = kernel->library;
    work->launch = (Launch){entry,
                            {gridDim.x, gridDim.y, gridDim.z},
                            {blockDim.x, blockDim.y, blockDim.z},
                            sharedMem,
                            work->parameters,
                            &kernel->facts};
    for (int32_t i = 0; i < entry->parameters.count; i++) {
        Variable parameter = entry->parameters.items[i];
        memcpy(work->parameters + parameter.address, args[i], parameter.size);
    }
    stream_submit(stream, &work->work, &simulator.counters.kernel_launches);
    return cudaSuccess;
}
