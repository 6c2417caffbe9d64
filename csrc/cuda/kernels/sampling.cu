// Narrows each row of logits to its top-k tokens, so that the rows stay on the device.
//
// Each thread has every 256th token. The k-th largest of the threads' maxima is a threshold that the top-k tokens all
// reach, and few others do.
#include "cuda/kernels/arithmetic.h"

namespace parlour::cuda {
namespace {

constexpr int round_tokens = sampling_slices * elementwise_threads;

PARLOUR_DEVICE float& get_maximum(const TopKParams& params, int slice) {
    return params.maxima[blockIdx.y * round_tokens + slice * elementwise_threads + thread_index()];
}

// Adds those of a slice's tokens, from `first` on, that are one thread's and reach the threshold.
PARLOUR_DEVICE void collect_candidates(const TopKParams& params, int first, float threshold) {
    constexpr int group_size = 16;
    TopKResult& found = params.found[blockIdx.y];
    for (; first < params.logits.width; first += group_size * round_tokens) {
        float logits[group_size];
        int count = 0;
#pragma unroll
        for (int index = 0; index < group_size; ++index) {
            const int token = first + index * round_tokens;
            logits[index] = token < params.logits.width ? params.logits.row(blockIdx.y)[token] : -INFINITY;
            count += logits[index] >= threshold;
        }
        int output_index = atomicAdd(&found.count, count);
#pragma unroll
        for (int index = 0; index < group_size; ++index) {
            if (logits[index] >= threshold && output_index < max_candidates) {
                found.candidates[output_index++] = {logits[index], first + index * round_tokens};
            }
        }
    }
}

}  // namespace

// A block for each slice of each row. A maximum is infinite if one of its logits is not finite.
PARLOUR_KERNEL(adjust_logits, TopKParams) {
    wait_for_prior_grid();
    const SamplingEntry& entry = params.entries[blockIdx.y];
    float* logits = params.logits.row(blockIdx.y);
    const auto is_allowed = [&](int token) { return !entry.allowed || (entry.allowed[token / 32] >> token % 32 & 1); };
    for (int index = thread_index(); index < entry.adjustment_count; index += elementwise_threads) {
        const Adjustment& adjustment = entry.adjustments[index];
        if (adjustment.token % round_tokens / elementwise_threads == int(blockIdx.x)) {
            const float biased = logits[adjustment.token] + adjustment.bias;
            logits[adjustment.token] =
                adjustment.repeats ? penalised(biased, entry.sampling, adjustment.repeats) : biased;
        }
    }
    __syncthreads();
    float largest = -INFINITY;
#pragma unroll 4
    for (int token = grid_column(); token < params.logits.width; token += round_tokens) {
        const float logit = is_allowed(token) ? logits[token] : (logits[token] = ruled_out);
        largest = fmaxf(largest, logit - logit == 0 ? logit : INFINITY);
    }
    get_maximum(params, blockIdx.x) = largest;
    if (grid_column() == 0) {
        params.found[blockIdx.y].count = 0;
        params.found[blockIdx.y].has_non_finite = 0;
    }
}

// A block for each row.
PARLOUR_KERNEL(select_top_k, TopKParams) {
    wait_for_prior_grid();
    float* thread_maxima = get_shared_memory<float>();
    float& threshold = thread_maxima[elementwise_threads];
    TopKResult& found = params.found[blockIdx.y];
    const int top_k = params.entries[blockIdx.y].top_k;
    float maxima[sampling_slices];
    float own = -INFINITY;
#pragma unroll
    for (int slice = 0; slice < sampling_slices; ++slice) {
        maxima[slice] = get_maximum(params, slice);
        own = fmaxf(own, maxima[slice]);
    }
    thread_maxima[thread_index()] = own;
    __syncthreads();
    int rank = 0;
#pragma unroll 8
    for (int other = 0; other < elementwise_threads; ++other) {
        rank += thread_maxima[other] > own || (thread_maxima[other] == own && other < thread_index());
    }
    if (rank == top_k - 1) {
        threshold = fmaxf(own, nextafterf(ruled_out, 0));
    }
    if (rank == 0 && own == INFINITY) {
        found.has_non_finite = 1;
    }
    __syncthreads();
    uint32_t slices = 0;
#pragma unroll
    for (int slice = 0; slice < sampling_slices; ++slice) {
        slices |= uint32_t{maxima[slice] >= threshold} << slice;
    }
    for (; slices != 0; slices &= slices - 1) {
        collect_candidates(params, (__ffs(slices) - 1) * elementwise_threads + thread_index(), threshold);
    }
}

}  // namespace parlour::cuda
