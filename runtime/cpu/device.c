// The CPU as a device. Every call has done its work when it returns.
#include "runtime/device.h"

#include "base/integer.h"
#include "runtime/cpu/cores.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/processor.h"
#include "runtime/cpu/schedule.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    PAGE_BYTES = 4096,
    HUGE_PAGE_BYTES = 2 << 20,
};

typedef struct {
    char *start;
    size_t bytes;
} Mapping;

typedef struct {
    Device device;
    Span batch, report;
    Mapping code, data;
    CpuResources resources;
    char *report_slots;
    Schedule *schedule;
} Cpu;

static char *address(Device *device, Span span) {
    return ((Cpu *)device)->resources.block + span.offset;
}

static bool succeed(Device *device, Failure *failure) {
    (void)device;
    (void)failure;
    return true;
}

static void cpu_leave(Device *device) {
    (void)device;
}

static bool cpu_zero(Device *device, Span span, Failure *failure) {
    (void)failure;
    memset(address(device, span), 0, (size_t)span.bytes);
    return true;
}

static bool cpu_write(Device *device, Span span, const void *data, Failure *failure) {
    (void)failure;
    memcpy(address(device, span), data, (size_t)span.bytes);
    return true;
}

static bool cpu_read(Device *device, Span span, void *data, Failure *failure) {
    (void)failure;
    memcpy(data, address(device, span), (size_t)span.bytes);
    return true;
}

// Nothing runs between calls, so inputs can go straight to where the kernels read them.
static bool cpu_stage_batch(Device *device, char **staging, Failure *failure) {
    (void)failure;
    *staging = address(device, ((Cpu *)device)->batch);
    return true;
}

// The staging memory is the block itself.
static bool cpu_send_batch(Device *device, Span part, bool is_last, Failure *failure) {
    (void)part;
    (void)is_last;
    return succeed(device, failure);
}

static bool cpu_run(Device *device, ListRun run, Failure *failure) {
    return schedule_run(((Cpu *)device)->schedule, run, failure);
}

static bool cpu_time_launches(Device *device, LaunchTime *times, Failure *failure) {
    (void)failure;
    ((Cpu *)device)->resources.times = times;
    return true;
}

static bool cpu_keep_report(Device *device, int slot, Failure *failure) {
    const Cpu *cpu = (Cpu *)device;
    return cpu_read(device, cpu->report, cpu->report_slots + slot * cpu->report.bytes, failure);
}

static bool cpu_fetch_report(Device *device, int slot, bool wait, const void **report,
                             Failure *failure) {
    (void)wait;
    (void)failure;
    const Cpu *cpu = (Cpu *)device;
    *report = cpu->report_slots + slot * cpu->report.bytes;
    return true;
}

static void unmap(Mapping mapping) {
    if (mapping.start) {
        munmap(mapping.start, mapping.bytes);
    }
}

static void cpu_close(Device *device) {
    Cpu *cpu = (Cpu *)device;
    pool_destroy(cpu->resources.pool);
    schedule_destroy(cpu->schedule);
    unmap(cpu->code);
    unmap(cpu->data);
    free(cpu);
}

static const DeviceFunctions cpu_functions = {
    .enter = succeed,
    .leave = cpu_leave,
    .zero = cpu_zero,
    .write = cpu_write,
    .read = cpu_read,
    .stage_batch = cpu_stage_batch,
    .send_batch = cpu_send_batch,
    .run = cpu_run,
    .time_launches = cpu_time_launches,
    .keep_report = cpu_keep_report,
    .fetch_report = cpu_fetch_report,
    .wait = succeed,
    .close = cpu_close,
};

// The best code comes first. Sums differ between levels, so all ranks take the same one.
static bool choose_target(const DeviceRequest *request, const TargetView **chosen,
                          Failure *failure) {
    const StepFile *file = request->file;
    const char *needed = NULL;
    for (size_t i = 0; i < file->target_count; i++) {
        const StepTarget *header = file->targets[i].header;
        if (header->kind != TARGET_CPU) {
            continue;
        }
        bool is_lacking = !processor_runs(header);
        if (!ranks_any(request->ranks, &is_lacking, failure)) {
            return false;
        }
        if (!is_lacking) {
            *chosen = &file->targets[i];
            return true;
        }
        needed = step_string(file, header->name);
    }
    if (needed) {
        return FAIL_AS(failure, AMPC_NO_DEVICE,
                       "the step was compiled for %s, which has features that %s CPU lacks; "
                       "recompile it here with `" RECOMPILE_COMMAND " --cpu native`",
                       needed, request->ranks->count > 1 ? "a rank's" : "this");
    }
    return FAIL_AS(failure, AMPC_NO_DEVICE,
                   "the step has no code for the CPU; recompile it with `" RECOMPILE_COMMAND
                   " --target cpu,cuda`");
}

static bool map(Mapping *mapping, int64_t bytes, Failure *failure) {
    void *start =
        mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return FAIL_AS(failure, AMPC_OUT_OF_MEMORY, "cannot allocate %" PRId64 " MiB of memory: %s",
                       ceil_divide(bytes, 1 << 20), strerror(errno));
    }
    *mapping = (Mapping){start, (size_t)bytes};
    return true;
}

// The pages are never writable and executable at once.
static bool load_code(Cpu *cpu, Failure *failure) {
    SectionBytes code = cpu->device.target->code;
    if (!map(&cpu->code, max_of((int64_t)code.count, 1), failure)) {
        return false;
    }
    memcpy(cpu->code.start, code.items, code.count);
    if (mprotect(cpu->code.start, cpu->code.bytes, PROT_READ | PROT_EXEC) != 0) {
        return FAIL_AS(failure, AMPC_NO_DEVICE, "the system does not let the step's code run: %s",
                       strerror(errno));
    }
    cpu->resources.code = cpu->code.start;
    return true;
}

// One mapping holds the block, the threads' scratch and the report slots.
static bool allocate_data(Cpu *cpu, Failure *failure) {
    const StepTarget *header = cpu->device.target->header;
    CpuResources *resources = &cpu->resources;
    int64_t block_bytes = round_up(header->memory_bytes, PAGE_BYTES);
    int64_t scratch_stride = round_up(header->scratch_bytes, PAGE_BYTES);
    int64_t scratch_bytes = scratch_stride * pool_threads(resources->pool);
    int64_t bytes = block_bytes + scratch_bytes + REPORT_SLOTS * cpu->report.bytes;
    bytes = round_up(bytes, HUGE_PAGE_BYTES);
    if (!memory_check(resources->ranks, bytes, "", failure) ||
        !map(&cpu->data, bytes + HUGE_PAGE_BYTES, failure)) {
        return false;
    }
    resources->block = cpu->data.start + -(uintptr_t)cpu->data.start % HUGE_PAGE_BYTES;
    // Only advice: small pages work too, with more misses in the TLB.
    madvise(resources->block, (size_t)bytes, MADV_HUGEPAGE);
    resources->scratch = resources->block + block_bytes;
    resources->scratch_stride = (size_t)scratch_stride;
    cpu->report_slots = resources->scratch + scratch_bytes;
    return true;
}

static bool set_up(Cpu *cpu, const DeviceRequest *request, Failure *failure) {
    Device *device = &cpu->device;
    if (!choose_target(request, &device->target, failure) || !load_code(cpu, failure)) {
        return false;
    }
    cpu->resources.pool =
        pool_create(request->threads ? request->threads : cores_of_rank(request->ranks));
    if (!cpu->resources.pool) {
        return OUT_OF_MEMORY(failure);
    }
    if (!allocate_data(cpu, failure)) {
        return false;
    }
    int threads = pool_threads(cpu->resources.pool);
    snprintf(device->description, sizeof device->description, "CPU, %d thread%s, code for %s",
             threads, threads == 1 ? "" : "s",
             step_string(request->file, device->target->header->name));
    cpu->schedule = schedule_create(device->target, &cpu->resources);
    return cpu->schedule || OUT_OF_MEMORY(failure);
}

bool cpu_device_open(const DeviceRequest *request, Device **device, Failure *failure) {
    Cpu *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        return OUT_OF_MEMORY(failure);
    }
    *cpu = (Cpu){
        .device = {.functions = &cpu_functions, .name = "cpu"},
        .batch = request->batch,
        .report = request->report,
        .resources.ranks = request->ranks,
    };
    if (!set_up(cpu, request, failure)) {
        cpu_close(&cpu->device);
        return false;
    }
    *device = &cpu->device;
    return true;
}
