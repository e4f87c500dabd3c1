// Lists the programs, or runs one: `gpusim_programs [NAME right|wrong]`.
#include "base/integer.h"
#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/tests/programs/programs.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Fixture fixture;

static cudaLibrary_t libraries[512];
static int library_count;

void expect_at(bool holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "FAILED at line %d: %s\n", line, what);
        _exit(1);
    }
}

void *find_symbol(const char *name) {
    void *symbol = dlsym(dlopen(GPUSIM_LIBRARY, RTLD_NOW), name);
    EXPECT(symbol);
    return symbol;
}

void set_option(const char *name, const char *value) {
    EXPECT(((bool (*)(const char *, const char *))find_symbol("gpusim_set_option"))(name, value));
}

void order(cudaStream_t earlier, cudaStream_t later) {
    OK(cudaEventRecord(fixture.event, earlier));
    OK(cudaStreamWaitEvent(later, fixture.event, 0));
}

char *allocate_tensors(const char *tensors, size_t size) {
    void *block;
    EXPECT(((bool (*)(const char *))find_symbol("gpusim_declare_tensors"))(tensors));
    OK(cudaMalloc(&block, size));
    return block;
}

void upload(void *device, const void *data, size_t size) {
    OK(cudaMemcpyAsync(device, data, size, cudaMemcpyHostToDevice, fixture.stream));
    OK(cudaStreamSynchronize(fixture.stream));
}

void download(void *data, const void *device, size_t size) {
    OK(cudaMemcpyAsync(data, device, size, cudaMemcpyDeviceToHost, fixture.stream));
    OK(cudaStreamSynchronize(fixture.stream));
}

cudaKernel_t load_kernel(const char *text, const char *name) {
    EXPECT(library_count < COUNT_OF(libraries));
    cudaLibrary_t *library = &libraries[library_count++];
    cudaKernel_t kernel;
    OK(cudaLibraryLoadData(library, text, NULL, NULL, 0, NULL, NULL, 0));
    OK(cudaLibraryGetKernel(&kernel, *library, name));
    return kernel;
}

const char *wrap_kernel(const char *tuning, const char *statements) {
    static char text[1 << 16];
    int length = snprintf(
        text, sizeof text,
        ".version 7.8\n.target sm_80\n.address_size 64\n"
        ".extern .shared .align 16 .b8 dynamic[];\n"
        ".visible .entry k(.param .u64 pointer) %s {\n"
        ".reg .pred %%p, %%q; .reg .b16 %%h<4>; .reg .b32 %%t, %%b, %%s, %%r<256>; .reg .b64 "
        "%%base, %%own, %%d<4>;\n"
        ".shared .align 16 .b8 tile[1024];\n"
        "ld.param.u64 %%base, [pointer]; mov.u32 %%t, %%tid.x; mov.u32 %%b, %%ctaid.x; mov.u32 "
        "%%s, %%ntid.x;\n"
        "mad.lo.u32 %%s, %%b, %%s, %%t; mad.wide.u32 %%own, %%s, 4, %%base; mov.u32 %%s, tile;\n"
        "%s\n}\n",
        tuning, statements);
    EXPECT(length < (int)sizeof text);
    return text;
}

cudaError_t launch(cudaKernel_t kernel, unsigned blocks, unsigned threads, void *first,
                   void *second) {
    return cudaLaunchKernel(kernel, (dim3){blocks, 1, 1}, (dim3){threads, 1, 1},
                            (void *[]){&first, &second}, 0, fixture.stream);
}

static void run(const Program *program) {
    OK(cudaStreamCreateWithFlags(&fixture.stream, cudaStreamNonBlocking));
    OK(cudaStreamCreateWithFlags(&fixture.side, cudaStreamNonBlocking));
    OK(cudaEventCreate(&fixture.event));
    OK(cudaEventCreate(&fixture.other_event));
    OK(cudaMalloc((void **)&fixture.device, BUFFER_BYTES));
    OK(cudaMallocHost((void **)&fixture.pinned, BUFFER_BYTES));
    program->run(program);
    cudaError_t status = cudaDeviceSynchronize();
    EXPECT(fixture.wrong || status == cudaSuccess);
    for (int i = 0; i < library_count; i++) {
        cudaLibraryUnload(libraries[i]);
    }
    cudaFreeHost(fixture.pinned);
    cudaFree(fixture.device);
    cudaEventDestroy(fixture.other_event);
    cudaEventDestroy(fixture.event);
    cudaStreamDestroy(fixture.side);
    cudaStreamDestroy(fixture.stream);
}

static void run_on_ranks(const Program *program) {
#ifdef HAS_NCCL
    if (program->ranks) {
        start_ranks(program);
        run(program);
        end_ranks();
        return;
    }
#endif
    run(program);
}

int main(int count, char **arguments) {
    static const Program *const tables[] = {
        host_programs,       capture_programs, kernel_programs,
        matmul_programs,     result_programs,  traffic_programs,
#ifdef HAS_NCCL
        collective_programs,
#endif
    };
    for (int i = 0; i < COUNT_OF(tables); i++) {
        for (const Program *program = tables[i]; program->name; program++) {
            if (count < 3) {
                printf("%s\t%s\t%s\n", program->name, program->options ? program->options : "",
                       program->complaint ? program->complaint : "");
            } else if (strcmp(program->name, arguments[1]) == 0) {
                fixture.wrong = strcmp(arguments[2], "wrong") == 0;
                run_on_ranks(program);
                return 0;
            }
        }
    }
    return count >= 3;
}
