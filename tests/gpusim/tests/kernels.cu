// Kernels of known result. NVIDIA's compiler writes their PTX, so the simulator is checked against
// a reading of the ISA that is not ours. Each takes its output and then its input.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#define KERNEL extern "C" __global__ void

static __device__ unsigned thread_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

// The maths library uses directed rounding, approximations, tables and local memory.
KERNEL functions(double (*out)[12], const float *in) {
    float x = in[thread_index()];
    double *y = out[thread_index()];
    y[0] = expf(x);
    y[1] = logf(fabsf(x));
    y[2] = tanhf(x);
    y[3] = erff(x);
    y[4] = sinf(x * 1e9f);
    y[5] = powf(fabsf(x), 1.5f);
    y[6] = fmodf(x, 0.3f);
    y[7] = atanf(x);
    y[8] = exp((double)x);
    y[9] = log(fabs((double)x));
    y[10] = atan((double)x * 100);
    y[11] = cbrt((double)x);
}

KERNEL integers(long long (*out)[10], const long long *in) {
    long long a = in[thread_index()];
    int b = (int)in[thread_index() ^ 1];
    long long *y = out[thread_index()];
    y[0] = a / 1000003;
    y[1] = (unsigned long long)a % 12345;
    y[2] = a / b;
    y[3] = b / 7 + b % 9;
    y[4] = (signed char)a * (unsigned short)b;
    y[5] = (a >> (b & 63)) ^ (long long)((unsigned long long)a << (b >> 8 & 63));
    y[6] = __popcll(a) + 100 * __clz(b) + 10000 * __ffs(b);
    y[7] = (unsigned)b << 13 | (unsigned)b >> 19;
    y[8] = max(a, (long long)b) / 2 - min((unsigned)a, (unsigned)b);
    y[9] = b >> 5 & 0x3ff;
}

KERNEL halves(float (*out)[6], const float *in) {
    float x = in[thread_index()];
    float *y = out[thread_index()];
    __half2 pair = __floats2half2_rn(x, 2 * x + 1);
    __nv_bfloat162 brains = __floats2bfloat162_rn(x, 2 * x + 1);
    y[0] = __low2float(pair);
    y[1] = __high2float(__hmul2(pair, pair));
    y[2] = __low2float(brains);
    y[3] = __high2float(__hmul2(brains, brains));
    y[4] = __half2float(__hmax(__low2half(pair), __hneg(__high2half(pair))));
    y[5] = __hlt(__low2half(pair), __high2half(pair));
}

// Lanes leave the loop at different times, and must meet again for the vote and the scan.
KERNEL divergence(unsigned (*out)[4], const unsigned *in) {
    unsigned steps = 0;
    for (unsigned n = in [thread_index()]; n != 1; steps++) {
        n = n % 2 ? 3 * n + 1 : n / 2;
    }
    unsigned scan = steps;
    for (int distance = 1; distance < 32; distance *= 2) {
        unsigned earlier = __shfl_up_sync(~0u, scan, distance);
        scan += threadIdx.x % 32 >= distance ? earlier : 0;
    }
    unsigned *y = out[thread_index()];
    y[0] = scan;
    y[1] = __ballot_sync(~0u, steps % 2);
    y[2] = __shfl_sync(~0u, steps, 3, 8) + 1000 * __shfl_down_sync(~0u, steps, 2, 16);
    y[3] = __reduce_max_sync(~0u, steps) + 1000 * __syncthreads_count(steps > 20);
}

// The last block to finish adds up the blocks' sums. out[1] counts them, and the sums follow it.
KERNEL total(unsigned *out, const uint4 *in) {
    __shared__ unsigned sums[32];
    __shared__ bool is_last;
    uint4 four = __ldg(&in[thread_index()]);
    unsigned sum = four.x + four.y + four.z + four.w;
    for (int distance = 16; distance; distance /= 2) {
        sum += __shfl_xor_sync(~0u, sum, distance);
    }
    if (threadIdx.x % 32 == 0) {
        sums[threadIdx.x / 32] = sum;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        for (unsigned warp = 1; warp < blockDim.x / 32; warp++) {
            sum += sums[warp];
        }
        out[2 + blockIdx.x] = sum;
        __threadfence();
        is_last = atomicInc(&out[1], gridDim.x - 1) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    if (is_last && threadIdx.x < gridDim.x) {
        atomicAdd(&out[0], ((volatile unsigned *)out)[2 + threadIdx.x]);
    }
}

static __device__ unsigned shared_address(const void *pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

// C[16][8] = A[16][16] * B, twice: with B read as [8][16] by columns, and as [16][8] by rows.
KERNEL tile_product(float (*out)[16][8], const __half *in) {
    __shared__ __align__(16) __half a[16][16], b[128];
    unsigned lane = threadIdx.x;
    __pipeline_memcpy_async(&a[0][0] + 8 * lane, in + 8 * lane, 16);
    __pipeline_memcpy_async(b + 4 * lane, in + 256 + 4 * lane, 8);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncwarp();
    unsigned x[4], y[2][2];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(&a[lane % 16][8 * (lane / 16)])));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                 : "=r"(y[0][0]), "=r"(y[0][1])
                 : "r"(shared_address(b + 16 * (lane % 8) + 8 * (lane / 8 % 2))));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                 : "=r"(y[1][0]), "=r"(y[1][1])
                 : "r"(shared_address(b + 8 * (lane % 16))));
    float c[2][4] = {};
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[0][2]), "+f"(c[0][3])
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0][0]), "r"(y[0][1]));
    for (int half = 0; half < 2; half++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
            "{%0,%1,%2,%3};"
            : "+f"(c[1][0]), "+f"(c[1][1]), "+f"(c[1][2]), "+f"(c[1][3])
            : "r"(x[2 * half]), "r"(x[2 * half + 1]), "r"(y[1][half]));
    }
    for (int i = 0; i < 8; i++) {
        out[i / 4][lane / 4 + 8 * (i / 2 % 2)][2 * (lane % 4) + i % 2] = c[i / 4][i % 4];
    }
}

// C[16][8] = A[16][8] * B[8][8] in tf32, with each element fetched as the ISA's figures place it.
KERNEL tf32_product(float (*out)[8], const unsigned (*in)[8]) {
    unsigned g = threadIdx.x / 4, t = threadIdx.x % 4;
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%10,%10,%10,%10};"
        : "=f"(out[g][2 * t]), "=f"(out[g][2 * t + 1]), "=f"(out[g + 8][2 * t]),
          "=f"(out[g + 8][2 * t + 1])
        : "r"(in[g][t]), "r"(in[g + 8][t]), "r"(in[g][t + 4]), "r"(in[g + 8][t + 4]),
          "r"(in[16 + t][g]), "r"(in[20 + t][g]), "f"(0.0f));
}
