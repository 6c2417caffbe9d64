// The instructions that CUDA C++ has no plain name for. The CUDA emulator has its own version of this file.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/quant_formats.h"

#define PARLOUR_DEVICE __device__ __forceinline__

namespace parlour::cuda {

using Fp16x2 = uint32_t;  // two 16-bit floats

template <class Item>
PARLOUR_DEVICE Item* get_shared_memory() {
    extern __shared__ __align__(1024) uint8_t shared_bytes[];
    return reinterpret_cast<Item*>(shared_bytes);
}

PARLOUR_DEVICE uint32_t get_shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Tells the compiler that a pointer which was loaded from memory points to global memory.
template <class Item>
PARLOUR_DEVICE Item* as_global(Item* pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// The same for all lanes, in a way that the compiler can see. A whole warp calls it.
PARLOUR_DEVICE int make_uniform(int value) {
    return __shfl_sync(0xffffffff, value, 0);
}

// A kernel may start while the one before it runs. Until a thread has called this, it must not write global memory, or
// read any that kernels write.
PARLOUR_DEVICE void wait_for_prior_grid() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Asks for whole vectors to be brought to the L2 cache. A whole warp calls it, with the same arguments.
PARLOUR_DEVICE void prefetch_l2(const void* start, int bytes) {
#if __CUDA_ARCH__ >= 900
    if (bytes > 0 && threadIdx.x % warp_lanes == 0) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
    }
#else
    constexpr int sector_bytes = 32;
#pragma unroll 1
    for (int offset = threadIdx.x % warp_lanes * sector_bytes; offset < bytes; offset += warp_lanes * sector_bytes) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const uint8_t*>(start) + offset));
    }
#endif
}

// From global to shared memory. It lands by the `wait_for_copies` that covers its group.
PARLOUR_DEVICE void copy_async(uint4* target, const uint4* source) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(get_shared_address(target)), "l"(source) : "memory");
#else
    *target = *source;
#endif
}

PARLOUR_DEVICE void copy_async(float* target, const float* source) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(get_shared_address(target)), "l"(source) : "memory");
#else
    *target = *source;
#endif
}

PARLOUR_DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int PendingGroups>
PARLOUR_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PendingGroups) : "memory");
#endif
}

// Loads four 8 x 8 matrices of fp16 from shared memory, by a whole warp. Lane 8m + r gives row r of matrix m, and lane
// 4g + t gets word t of row g of each matrix.
PARLOUR_DEVICE uint4 load_matrices(const uint4* row) {
    uint4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(get_shared_address(row))
                 : "memory");
    return words;
}

// Within two units in the last place. Subnormal results become zero.
PARLOUR_DEVICE float fast_exp2(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

PARLOUR_DEVICE Fp16x2 pack_fp16x2(float low, float high) {
    Fp16x2 both;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(both) : "f"(low), "f"(high));
#else
    asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
        : "=r"(both)
        : "f"(low), "f"(high));
#endif
    return both;
}

PARLOUR_DEVICE float unpack_low_fp16(Fp16x2 both) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(both)));
    return value;
}

// The low (0) or the high (1) fp16, twice. The assembler folds this into the instruction that uses it.
PARLOUR_DEVICE Fp16x2 broadcast_fp16(Fp16x2 both, int index) {
    if (index == 0) {
        asm("{.reg .f16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low};}" : "+r"(both));
    } else {
        asm("{.reg .f16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high};}" : "+r"(both));
    }
    return both;
}

PARLOUR_DEVICE Fp16x2 add_fp16x2(Fp16x2 left, Fp16x2 right) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
    return left;
}

PARLOUR_DEVICE Fp16x2 subtract_fp16x2(Fp16x2 left, Fp16x2 right) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
    return left;
}

PARLOUR_DEVICE Fp16x2 multiply_fp16x2(Fp16x2 left, Fp16x2 right) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
    return left;
}

PARLOUR_DEVICE Fp16x2 fma_fp16x2(Fp16x2 left, Fp16x2 right, Fp16x2 added) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(left) : "r"(right), "r"(added));
    return left;
}

// bits & mask | rest, which the compiler would make two instructions of when both are constants.
PARLOUR_DEVICE uint32_t mask_and_or(uint32_t bits, uint32_t mask, uint32_t rest) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(rest));
    return bits;
}

// sums[16][8] += left[16][16] * right[16][8], by a whole warp. With g = lane / 4 and t = lane % 4, a lane has:
//   left   rows g, g + 8, g, g + 8 at depths 2t, 2t, 2t + 8, 2t + 8, each with the next depth
//   right  column g at depths 2t and 2t + 8, each with the next depth
//   sums   rows g, g, g + 8, g + 8 at columns 2t, 2t + 1, 2t, 2t + 1
PARLOUR_DEVICE void mma_m16n8k16(float (&sums)[4], const Fp16x2 (&left)[4], Fp16x2 right_low, Fp16x2 right_high) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
#else
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
#endif
}

}  // namespace parlour::cuda
