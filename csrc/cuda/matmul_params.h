// The kernels for matmuls and mixtures of experts, and their parameters.
//
// A use is a row of the step, or with experts one of a row's chosen experts. Uses are multiplied in batches, and a slot
// is a position in a batch, numbered through all batches.
#pragma once

#include "cuda/kernel_params.h"

namespace parlour::cuda {

// Floats with a row for each use.
struct UseView {
    View view;
    int row_uses = 1;
    int use_stride = 0;  // in floats; 0 if all uses of a row share their values

    constexpr float* get_use(int use) const { return view.row(use / row_uses) + use % row_uses * use_stride; }
};

struct RawInputs {
    UseView values;
    NormParams norm;
    int columns;
};

// The inputs as fp16, scaled by a power of two for each slot and padded to whole chunks. For float weights a second
// plane holds what rounding left out.
struct PreparedInputs {
    uint4* vectors;  // [plane][batch], then as `get_small_batch_index` or `get_stage_index` say
    float* scales;
    int chunk_count;
    int batch_slots;
    size_t plane_vectors;  // 0 if there is one plane

    constexpr uint4* get_batch(int batch) const {
        return vectors + size_t(batch) * batch_slots * chunk_count * (chunk_columns / 8);
    }
};

// For the small-batch kernel. Vector `part` of lane 4g + t has columns 32t + 8 part to 32t + 8 part + 7 of a chunk.
constexpr int get_small_batch_index(int chunk, int part, int slot, int lane, int batch_slots) {
    return ((chunk * 4 + part) * batch_slots + slot) * 4 + lane % 4;
}

// For the large-batch kernel, which takes a chunk in two stages. Word t of vector v of stage s has columns
// 32t + 16s + 2v and the next. The swizzle spreads the vectors of eight slots over all banks.
constexpr int stage_row_vectors = 8;
constexpr int get_stage_index(int slot, int vector) {
    return slot * stage_row_vectors + (vector ^ slot % tile_tokens);
}

struct PrepareParams {
    RawInputs raw;
    const int* use_slots;  // or null
    int slot_stride;       // from one use to the next, if `use_slots` is null
    int block_uses;        // that share their values, and are prepared by one block
    PreparedInputs prepared;
};

struct WeightOperand {
    const uint8_t* tiles;
    const float* row_scales;
    TileFormat format;
    int rows;
    const float* bias;
    Activation activation;
    UseView output;
    // Its blocks have `block_tiles` tiles each, and the first `extra_tiles` of them one more.
    int first_block = 0;
    int block_tiles = 0;
    int extra_tiles = 0;
};

constexpr int max_operands = 4;

// Distributes tiles over blocks. A block has tiles of one operand, or the same tiles of two gated operands.
struct Partition {
    WeightOperand operands[max_operands];
    int operand_count;
    bool is_gated;
    int block_count;
    int max_block_rows;  // of both operands together, if they are gated
};

// Uses that one expert multiplies.
struct ExpertBatch {
    int expert;
    int use_count;
};

struct MatmulParams {
    Partition partition;
    UseView other;  // is added to the results or multiplies them, unless it is absent
    bool multiplies_other;
    RawInputs raw;  // for `matmul_single_use`, whose blocks prepare their inputs themselves
    PreparedInputs inputs;
    int use_count;
    int batch_uses;  // at most

    // With experts, the small-batch kernel has one use in a batch, and the large-batch kernel has sorted uses.
    UseView routes;
    int expert_count;
    const ExpertBatch* batches;
    const int* slot_uses;

    // Each warp of the small-batch kernel prefetches its weights into the L2 cache, this far ahead of its loads.
    int prefetch_bytes;
    bool is_prefetched;  // the matmul before this one has prefetched the first of them
    Partition next;      // of the matmul that follows
};

constexpr int small_batch_threads = tuning::small_batch_warps * warp_lanes;

// The shared memory of the small-batch kernel, as offsets in floats.
struct SmallBatchMemory {
    int row_scales = reduction_bytes / sizeof(float);
    int biases;
    int others;        // [use][row]
    int partials;      // [tile][segment][use][row of the tile]
    int input_scales;  // [use]
    int inputs;        // if the block prepares them

    constexpr SmallBatchMemory(int row_count, int use_count)
        : biases(row_scales + row_count),
          others(biases + row_count),
          partials(others + use_count * row_count),
          input_scales(partials + tuning::max_segments * use_count * row_count),
          inputs(input_scales + tile_tokens) {}
};

constexpr int large_batch_tiles = 8;  // in a block, with a warp each
constexpr int large_batch_threads = large_batch_tiles * warp_lanes;
constexpr int narrow_batch_slots = 64;
constexpr int wide_batch_slots = 128;

// The pipeline's stages, and two mbarriers for each.
constexpr int get_large_batch_bytes(int batch_slots) {
    return tuning::pipeline_stages * (batch_slots * stage_row_vectors + 1) * sizeof(uint4);
}

PARLOUR_KERNEL(prepare_inputs, PrepareParams);
PARLOUR_KERNEL(matmul_single_use, MatmulParams);
PARLOUR_KERNEL(matmul_small_batch, MatmulParams);
PARLOUR_KERNEL(matmul_narrow_batch, MatmulParams);
PARLOUR_KERNEL(matmul_wide_batch, MatmulParams);

struct RouteParams {
    View logits;
    bool normalizes;
    const float* factors;
    View output;
};

struct SortParams {
    UseView routes;
    int use_count;
    int expert_count;
    int batch_slots;
    int batch_count;
    ExpertBatch* batches;
    int* use_slots;
    int* slot_uses;
};

struct MixParams {
    View results;  // [use][column]
    View routes;
    View residual;  // is added, unless it is absent
    View output;
};

constexpr int max_route_threads = 256;
constexpr int sort_threads = 1024;

PARLOUR_KERNEL(route_rows, RouteParams);
PARLOUR_KERNEL(sort_uses, SortParams);
PARLOUR_KERNEL(mix_experts, MixParams);

}  // namespace parlour::cuda
