// Emulates csrc/cuda/hopper.h. The card that is played decides which code runs.
#pragma once

#include "cuda/builtins.h"

namespace parlour::cuda {

bool is_hopper();
void init_mbarrier(uint64_t* barrier, int arrivals);
void arrive_at_mbarrier(uint64_t* barrier);
void wait_for_mbarrier(uint64_t* barrier, int phase);
void copy_bulk_async(uint4* target, const uint4* source, int bytes, uint64_t* barrier);
void enqueue_wgmma(float (*sums)[4], int token_tiles, const Fp16x2 (&left)[4][4], const uint4* stage, bool accumulates);
void complete_wgmma(size_t pending_groups);

template <int TokenTiles>
void start_wgmma(float (&sums)[TokenTiles][4], Fp16x2 (&left)[4][4], const uint4* stage, bool accumulates) {
    enqueue_wgmma(sums, TokenTiles, left, stage, accumulates);
}
template <int PendingGroups>
void wait_for_wgmma() {
    complete_wgmma(PendingGroups);
}
template <int TokenTiles>
void wait_for_wgmma_sums(float (&)[TokenTiles][4]) {
    complete_wgmma(0);
}

}  // namespace parlour::cuda
