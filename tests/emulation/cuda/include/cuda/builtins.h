// Emulates csrc/cuda/builtins.h, and for the built-in functions of CUDA C++ that the kernels call.
#pragma once

#include <cuda_runtime.h>
#include <math.h>

#include "cuda/quant_formats.h"

#define PARLOUR_DEVICE inline

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

uint8_t* shared_bytes() __attribute__((const));
// Each of these waits for the other threads, and faults unless they all come from the same line.
void synchronize_block(int line);
float exchange(uint32_t mask, float value, int distance);

}  // namespace emulator

inline void __syncthreads(int line = __builtin_LINE()) {
    emulator::synchronize_block(line);
}
inline float __shfl_xor_sync(uint32_t mask, float value, int distance) {
    return emulator::exchange(mask, value, distance);
}
inline void __syncwarp() {
    emulator::exchange(~0u, 0, 0);
}
inline int min(int left, int right) {
    return left < right ? left : right;
}
inline int max(int left, int right) {
    return left > right ? left : right;
}
inline int __ffs(uint32_t bits) {
    return __builtin_ffs(bits);
}
inline int __float_as_int(float value) {
    return __builtin_bit_cast(int, value);
}
inline float __int_as_float(int bits) {
    return __builtin_bit_cast(float, bits);
}
inline int __float2int_rn(float value) {
    return value == value ? static_cast<int>(rintf(value)) : 0;
}
inline void sincospif(float half_turns, float* sine, float* cosine) {
    *sine = static_cast<float>(sin(M_PI * half_turns));
    *cosine = static_cast<float>(cos(M_PI * half_turns));
}
inline float rsqrtf(float value) {
    return 1 / sqrtf(value);
}
inline float __fdividef(float dividend, float divisor) {
    return dividend / divisor;
}
int atomicAdd(int* place, int amount);
uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) __attribute__((const));

template <class Item>
Item __ldg(const Item* place) {
    return *place;
}
template <class Item>
Item __ldcs(const Item* place) {
    return *place;
}

namespace parlour::cuda {

using Fp16x2 = uint32_t;

template <class Item>
Item* get_shared_memory() {
    return reinterpret_cast<Item*>(emulator::shared_bytes());
}

template <class Item>
Item* as_global(Item* pointer) {
    return pointer;
}
inline int make_uniform(int value) {
    return value;
}
void wait_for_prior_grid();
void prefetch_l2(const void* start, int bytes);
void copy_async(uint4* target, const uint4* source);
void copy_async(float* target, const float* source);
void commit_copies();
void complete_copies(int pending_groups);
template <int PendingGroups>
void wait_for_copies() {
    complete_copies(PendingGroups);
}

uint4 load_matrices(const uint4* row);
inline float fast_exp2(float value) {
    return value < -126 ? 0 : exp2f(value);
}
inline Fp16x2 broadcast_fp16(Fp16x2 both, int index) {
    return (both >> 16 * index & 0xffff) * 0x10001;
}
Fp16x2 pack_fp16x2(float low, float high) __attribute__((const));
float unpack_low_fp16(Fp16x2 both) __attribute__((const));
Fp16x2 fma_fp16x2(Fp16x2 left, Fp16x2 right, Fp16x2 added) __attribute__((const));
inline Fp16x2 add_fp16x2(Fp16x2 left, Fp16x2 right) {
    return fma_fp16x2(right, 0x3c003c00, left);
}
inline Fp16x2 subtract_fp16x2(Fp16x2 left, Fp16x2 right) {
    return fma_fp16x2(right, 0xbc00bc00, left);
}
inline Fp16x2 multiply_fp16x2(Fp16x2 left, Fp16x2 right) {
    return fma_fp16x2(left, right, 0x80008000);
}
inline uint32_t mask_and_or(uint32_t bits, uint32_t mask, uint32_t rest) {
    return (bits & mask) | rest;
}
void mma_m16n8k16(float (&sums)[4], const Fp16x2 (&left)[4], Fp16x2 right_low, Fp16x2 right_high);

}  // namespace parlour::cuda
