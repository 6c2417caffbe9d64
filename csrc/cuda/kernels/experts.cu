// Mixtures of experts. Uses are sorted by expert on the device, so that a step never waits for the host.
#include "cuda/kernels/matmul.h"
#include "cuda/kernels/row_norm.h"

namespace parlour::cuda {

// A block for each row. An expert's rank is the number of those that beat it.
PARLOUR_KERNEL(route_rows, RouteParams) {
    wait_for_prior_grid();
    const int expert_count = params.logits.width;
    const int padded_count = ceil_div(expert_count, 4) * 4;
    const int chosen_count = params.output.width / 2;
    const float* logits = params.logits.row(blockIdx.x);
    float* keys = get_shared_memory<float>() + reduction_bytes / sizeof(float);  // without NaNs, so that no ranks tie
    float* weights = keys + padded_count;
    for (int expert = thread_index(); expert < padded_count; expert += blockDim.x) {
        keys[expert] = expert < expert_count ? fmaxf(logits[expert], -INFINITY) : -INFINITY;
    }
    __syncthreads();
    float total = 0;
    for (int expert = thread_index(); expert < expert_count; expert += blockDim.x) {
        const float own = keys[expert];
        float best = own;
        int rank = 0;
#pragma unroll 4
        for (int first = 0; first < padded_count; first += 4) {
            const auto others = *reinterpret_cast<const Vector<float, 4>*>(keys + first);
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                rank += first + index < expert ? others.at[index] >= own : others.at[index] > own;
                best = fmaxf(best, others.at[index]);
            }
        }
        const float weight = expf(logits[expert] - best);
        total += rank < chosen_count || !params.normalizes ? weight : weight - weight;
        if (rank < chosen_count) {
            params.output.row(blockIdx.x)[rank] = static_cast<float>(expert);
            weights[rank] = params.factors ? weight * params.factors[expert] : weight;
        }
    }
    total = reduce_block({total, 0}, 0).x;
    for (int rank = thread_index(); rank < chosen_count; rank += blockDim.x) {
        params.output.row(blockIdx.x)[chosen_count + rank] = weights[rank] / total;
    }
}

// One block. Each expert's uses get whole batches. Their order within those is arbitrary, and affects no result.
__launch_bounds__(sort_threads) PARLOUR_KERNEL(sort_uses, SortParams) {
    wait_for_prior_grid();
    int* counts = get_shared_memory<int>();
    int* next_slots = counts + params.expert_count;
    for (int expert = thread_index(); expert < params.expert_count; expert += sort_threads) {
        counts[expert] = 0;
    }
    for (int batch = thread_index(); batch < params.batch_count; batch += sort_threads) {
        params.batches[batch] = {0, 0};
    }
    __syncthreads();
#pragma unroll 4
    for (int use = thread_index(); use < params.use_count; use += sort_threads) {
        atomicAdd(counts + get_expert(params.routes, use, params.expert_count), 1);
    }
    __syncthreads();
    const int slot_bits = __ffs(params.batch_slots) - 1;
    for (int expert = thread_index(); expert < params.expert_count; expert += sort_threads) {
        int batch = 0;
#pragma unroll 8
        for (int earlier = 0; earlier < expert; ++earlier) {
            batch += (counts[earlier] + params.batch_slots - 1) >> slot_bits;
        }
        next_slots[expert] = batch * params.batch_slots;
        for (int remaining = counts[expert]; remaining > 0; remaining -= params.batch_slots) {
            params.batches[batch++] = {expert, min(remaining, params.batch_slots)};
        }
    }
    __syncthreads();
#pragma unroll 4
    for (int use = thread_index(); use < params.use_count; use += sort_threads) {
        const int slot = atomicAdd(next_slots + get_expert(params.routes, use, params.expert_count), 1);
        params.use_slots[use] = slot;
        params.slot_uses[slot] = use;
    }
}

// Sums each row's results by their routing weights.
PARLOUR_KERNEL(mix_experts, MixParams) {
    wait_for_prior_grid();
    const int column = grid_column();
    const int chosen_count = params.routes.width / 2;
    if (column >= params.output.width) {
        return;
    }
    const float residual = params.residual.data ? params.residual.row(blockIdx.y)[column] : 0;
    const float* weights = params.routes.row(blockIdx.y) + chosen_count;
    float sum = 0;
#pragma unroll 8
    for (int rank = 0; rank < chosen_count; ++rank) {
        sum = fmaf(params.results.row(blockIdx.y * chosen_count + rank)[column], weights[rank], sum);
    }
    params.output.row(blockIdx.y)[column] = residual + sum;
}

}  // namespace parlour::cuda
