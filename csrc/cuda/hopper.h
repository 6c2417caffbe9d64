// The instructions that only code for sm_90a uses. The CUDA emulator has its own version of this file.
#pragma once

#include "cuda/builtins.h"

namespace parlour::cuda {

// The compiler drops the code that this rules out before the assembler could refuse it.
constexpr bool is_hopper() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    return true;
#else
    return false;
#endif
}

// An mbarrier is in shared memory, and completes a phase each time that `arrivals` threads have arrived.
PARLOUR_DEVICE void init_mbarrier(uint64_t* barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.proxy.async.shared::cta;" ::"r"(get_shared_address(barrier)),
                 "r"(arrivals)
                 : "memory");
}

PARLOUR_DEVICE void arrive_at_mbarrier(uint64_t* barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(get_shared_address(barrier)) : "memory");
}

// By a whole warp. Only the parity of `phase` counts, and phase -1 is complete from the start.
PARLOUR_DEVICE void wait_for_mbarrier(uint64_t* barrier, int phase) {
    asm volatile(
        "{.reg .pred is_over; again: mbarrier.try_wait.parity.shared.b64 is_over, [%0], %1; @!is_over bra again;}" ::
            "r"(get_shared_address(barrier)),
        "r"(phase & 1)
        : "memory");
}

// From global to shared memory, by the copy engine, which arrives at the barrier when it has done.
PARLOUR_DEVICE void copy_bulk_async(uint4* target, const uint4* source, int bytes, uint64_t* barrier) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
            get_shared_address(target)),
        "l"(source), "r"(bytes), "r"(get_shared_address(barrier))
        : "memory");
}

#define WGMMA_TILE(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define WGMMA_TILES(n) WGMMA_TILE(n), WGMMA_TILE(n + 1), WGMMA_TILE(n + 2), WGMMA_TILE(n + 3)
#define WGMMA_INPUTS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(descriptor), "r"(int{accumulates})
#define WGMMA_FIRST_SUMS                                                     \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

PARLOUR_DEVICE void issue_wgmma(float (&sums)[8][4], const Fp16x2 (&left)[4], uint64_t descriptor, bool accumulates) {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" WGMMA_FIRST_SUMS
        "}, {%32, %33, %34, %35}, %36, p, 1, 1, 0;}"
        : WGMMA_TILES(0), WGMMA_TILES(4)
        : WGMMA_INPUTS);
}

PARLOUR_DEVICE void issue_wgmma(float (&sums)[16][4], const Fp16x2 (&left)[4], uint64_t descriptor, bool accumulates) {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %69, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" WGMMA_FIRST_SUMS
        ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "}, {%64, %65, %66, %67}, %68, p, 1, 1, 0;}"
        : WGMMA_TILES(0), WGMMA_TILES(4), WGMMA_TILES(8), WGMMA_TILES(12)
        : WGMMA_INPUTS);
}

// Starts one asynchronous group, by four neighbouring warps together:
//   sums[16][8 * TokenTiles] = (accumulates ? sums : 0) + left[16][64] * stage[64][8 * TokenTiles]
// `stage` starts at a multiple of 1,024 bytes, and has the 128-byte swizzle of `get_stage_index`.
template <int TokenTiles>
PARLOUR_DEVICE void start_wgmma(float (&sums)[TokenTiles][4], Fp16x2 (&left)[4][4], const uint4* stage,
                                bool accumulates) {
    // Rows of 128 swizzled bytes, and 1,024 bytes from eight rows to the next. Lengths count 16 bytes.
    constexpr uint64_t layout = uint64_t{1} << 62 | uint64_t{64} << 32 | 1 << 16;
    const uint64_t descriptor = layout | (get_shared_address(stage) & 0x3ffff) >> 4;
#pragma unroll
    for (int index = 0; index < 16; ++index) {  // or the compiler could compute them after the fence
        asm volatile("" : "+r"(left[index / 4][index % 4]));
    }
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < 4; ++step) {
        issue_wgmma(sums, left[step], descriptor + 2 * step, accumulates || step > 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Afterwards the operands of all but the last `PendingGroups` groups may be changed.
template <int PendingGroups>
PARLOUR_DEVICE void wait_for_wgmma() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PendingGroups) : "memory");
}

// Afterwards `sums` may be read.
template <int TokenTiles>
PARLOUR_DEVICE void wait_for_wgmma_sums(float (&sums)[TokenTiles][4]) {
    wait_for_wgmma<0>();
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
        asm volatile("" : WGMMA_TILE(tile)::"memory");
    }
}

}  // namespace parlour::cuda
