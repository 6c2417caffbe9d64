// The kernels that read and write pages and recurrent state, and their parameters.
#pragma once

#include "core/page_format.h"
#include "cuda/kernel_params.h"

namespace parlour::cuda {

// Attention.

struct CachedState {
    HeadFormat format;
    int heads;
    int table;  // of a run's pages
    size_t offset;
};

// Heads, with what is applied to each before it is used.
struct HeadInputs {
    View values;  // absent if the launch has none of this kind
    NormParams norm;
    RopeParams rope;
};

// fp16 as [row][head][plane][padded size], with what turns each head's products into scores in base 2. A second plane
// holds what rounding left out, and then the keys' remainders are multiplied too.
struct PreparedQueries {
    uint32_t* pairs;
    float* scales;
    int heads;
    int planes;
};

struct KvWriteParams {
    Tables tables;
    CachedState state;
    HeadInputs keys;
    HeadInputs values;
    HeadInputs queries;
    float scale;
    float growth;
    int growth_period;
    PreparedQueries prepared;
};

struct AttentionParams {
    Tables tables;
    CachedState state;
    PreparedQueries queries;
    int window;
    bool causal;
    float cap;
    const float* slopes;
    const float* sinks;
    int run_blocks;
    float* partials;  // of `attention_decode`, as [row][head][page slot][padded size + partial_tail]
    int page_slots;
    View output;
};

constexpr int kv_write_block_heads = 8;  // with a warp each
constexpr int partial_tail = 4;          // floats, which start with a `SoftmaxSum`
constexpr int slice_size = 128;          // dimensions of a head that are multiplied at once
constexpr int decode_attention_threads = 4 * warp_lanes;
constexpr int prefill_attention_threads = tuning::prefill_attention_warps * warp_lanes;
constexpr int prefill_block_queries = tuning::prefill_attention_warps * tile_rows;
constexpr int merge_threads = 8 * warp_lanes;
constexpr int merge_pages = 128;  // in shared memory at once

struct alignas(16) PageScales {
    float keys[page_positions];
    float value_exponents[page_positions];
    float value_inverses[page_positions];
};

// The shared memory of the kernels. Rows are padded, so that a warp's reads fall in all banks.

struct PrefillMemory {
    uint4 keys[slice_size / 2][page_positions / 4 + 1];
    uint4 values[page_positions / 2][slice_size / 4 + 2];
    PageScales scales;
};

struct DecodeMemory {
    alignas(16) float scores[tile_rows][page_positions + 4];
    PageScales scales;
};

struct alignas(16) MergedPartial {
    float sums[warp_lanes];
    float tail[partial_tail];
};

PARLOUR_KERNEL(rope_and_write_kv, KvWriteParams);
PARLOUR_KERNEL(attention_prefill, AttentionParams);
PARLOUR_KERNEL(attention_decode, AttentionParams);
PARLOUR_KERNEL(merge_attention_partials, AttentionParams);

// Recurrent layers.

struct ConvolutionParams {
    Tables tables;
    size_t state;
    View input;
    const float* kernel;
    int kernel_size;
    Activation activation;
    View output;
};

struct ScanParams {
    Tables tables;
    size_t state;
    HeadInputs queries;
    HeadInputs keys;
    View values;
    View dt;
    View beta;
    const float* rates;
    const float* dt_bias;
    int key_heads;
    bool grouped;
    View output;
};

constexpr int scan_lanes = 8;  // threads that share a column of the state
constexpr int scan_threads = scan_lanes * strip_columns;
constexpr int short_key_size = 128;

// The inputs of some tokens, in shared memory.
template <int MaxKeySize>
struct ScanMemory {
    static constexpr int token_count = 4096 / MaxKeySize;

    alignas(16) float queries[token_count][MaxKeySize];
    float keys[token_count][MaxKeySize];
    float values[token_count][strip_columns];
    float2 gates[token_count];  // the decay, and beta
};

PARLOUR_KERNEL(convolve, ConvolutionParams);
PARLOUR_KERNEL(scan_deltas_short_keys, ScanParams);
PARLOUR_KERNEL(scan_deltas_long_keys, ScanParams);

}  // namespace parlour::cuda
