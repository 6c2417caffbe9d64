// The parameters that kernels share, and the kernels for rows and sampling.
// Every pointer here is to the device's memory.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/activation.h"
#include "core/sampler.h"
#include "cuda/quant_formats.h"
#include "cuda/tuning.h"

#define PARLOUR_KERNEL(name, Params) __global__ void name(const __grid_constant__ Params params)

namespace parlour::cuda {

constexpr int max_grid_rows = 65535;
constexpr int elementwise_threads = 256;  // in a block with a thread for each value

constexpr int reduction_bytes = 3 * warp_lanes * sizeof(float2);  // of shared memory, for a block that normalizes a row

constexpr int ceil_div(int dividend, int divisor) {
    return (dividend + divisor - 1) / divisor;
}

// A value in its buffer. It is absent if `data` is null.
struct View {
    float* data;
    int width;
    int stride;

    constexpr float* row(int index) const { return data + size_t(index) * stride; }
};

// What changes from one step to the next lies in these tables, so that a graph of the launches can be replayed.
struct RowEntry {
    int run;
    int position;  // rotary
};

struct SaveEntry {
    float* slot;
    int count;
};

constexpr int source_table = 2;  // after those of the two paged stores

struct RunEntry {
    int first;
    int count;
    int start;
    int source_length;
    uint8_t* const* pages[3];
    const float* state;
    const SaveEntry* saves;
    int save_count;
};

struct Tables {
    const RowEntry* rows;
    const RunEntry* runs;
};

// Rows.

struct NormParams {
    const float* weight;  // null for none
    const float* bias;
    int size;
    float epsilon;
    bool subtracts_mean;
};

struct RowNormParams {
    View input;
    NormParams norm;
    View multiplier;  // of the result, unless it is absent
    View output;
};

struct PointwiseParams {
    View input;
    Activation activation;
    View other;
    bool multiplies;
    View output;
};

struct RopeParams {
    const float* frequencies;
    int pairs;  // 0 for none
    bool interleaved;
    float amplitude;
};

struct RotateParams {
    Tables tables;
    View input;
    int head_size;
    RopeParams rope;
    View output;
};

// Selecting rows is unfolding with one tap, from the end of each run.
struct UnfoldParams {
    Tables before;
    Tables after;
    View input;
    int taps;
    int stride;
    int padding;
    int dilation;
    View output;
};

PARLOUR_KERNEL(normalize_rows, RowNormParams);
PARLOUR_KERNEL(apply_pointwise, PointwiseParams);
PARLOUR_KERNEL(rotate_rows, RotateParams);
PARLOUR_KERNEL(unfold_rows, UnfoldParams);

// Sampling.

struct Adjustment {
    int token;
    float bias;
    int repeats;
};

struct SamplingEntry {
    Sampling sampling;
    const Adjustment* adjustments;  // each of another token
    const int32_t* allowed;
    int adjustment_count;
    int top_k;
};

constexpr int sampling_slices = 32;
constexpr int max_candidates = 511;

struct TopKResult {
    int count;  // of all that qualify, which may be more than there is room for
    int has_non_finite;
    Candidate candidates[max_candidates];
};

struct TopKParams {
    View logits;
    const SamplingEntry* entries;
    float* maxima;  // [row][slice][thread]
    TopKResult* found;
};

PARLOUR_KERNEL(adjust_logits, TopKParams);
PARLOUR_KERNEL(select_top_k, TopKParams);

}  // namespace parlour::cuda
