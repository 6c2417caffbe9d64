// What the matmul kernels share.
//
// All multiply on the tensor cores, cut a row into the same segments and add the segments' sums in the same order. So a
// token's result has the same bits in a prefill, in a draft and alone.
#pragma once

#include "cuda/kernels/dequantize.h"
#include "cuda/matmul_params.h"

namespace parlour::cuda {

template <QuantFormat Format>
constexpr int input_planes = Format.is_float() ? 2 : 1;

// Adds the products of 32 columns, which are `part` 0 or 1 of `weights`.
template <QuantFormat Format>
PARLOUR_DEVICE void accumulate(float (&sums)[4], const Fp16x2 (&weights)[4][4], int part, uint4 inputs) {
    // The tensor cores round towards zero, which over a segment would exceed the error of float weights.
    float fresh[4] = {};
    mma_m16n8k16(Format.is_float() ? fresh : sums, weights[2 * part], inputs.x, inputs.y);
    mma_m16n8k16(Format.is_float() ? fresh : sums, weights[2 * part + 1], inputs.z, inputs.w);
#pragma unroll
    for (int index = 0; Format.is_float() && index < 4; ++index) {
        sums[index] += fresh[index];
    }
}

PARLOUR_DEVICE int get_partition_block() {
    return blockIdx.z * gridDim.y + blockIdx.y;
}

PARLOUR_DEVICE int get_expert(const UseView& routes, int use, int expert_count) {
    return min(max(static_cast<int>(*routes.get_use(use)), 0), expert_count - 1);
}

// The tiles of one operand that a block multiplies by. They are contiguous in memory.
struct TileRange {
    const WeightOperand& operand;
    int expert;
    int first;
    int count;

    PARLOUR_DEVICE int get_row_count() const { return min(count * tile_rows, operand.rows - first * tile_rows); }
    PARLOUR_DEVICE size_t get_matrix_tile() const { return size_t(expert) * ceil_div(operand.rows, tile_rows) + first; }
    PARLOUR_DEVICE const float* get_row_scales() const { return operand.row_scales + get_matrix_tile() * tile_rows; }
    PARLOUR_DEVICE const float* get_biases() const {
        return operand.bias + size_t(expert) * operand.rows + first * tile_rows;
    }
    // `chunk` is numbered through the range's tiles.
    PARLOUR_DEVICE ChunkCursor get_cursor(int chunk) const {
        const TileFormat& format = operand.format;
        return {operand.tiles + get_matrix_tile() * format.get_tile_bytes() + format.get_chunk_offset(chunk),
                chunk % 2 != 0};
    }
};

// `gated_index` chooses between two gated operands.
PARLOUR_DEVICE TileRange get_tile_range(const Partition& partition, int block, int gated_index, int expert) {
    int index = partition.is_gated ? gated_index : 0;
#pragma unroll
    for (int later = 1; later < max_operands; ++later) {
        const bool has_started = later < partition.operand_count && block >= partition.operands[later].first_block;
        index += !partition.is_gated && has_started;
    }
    const WeightOperand& operand = partition.operands[index];
    const int own = block - operand.first_block;
    return {operand, expert, own * operand.block_tiles + min(own, operand.extra_tiles),
            operand.block_tiles + (own < operand.extra_tiles)};
}

// Turns one row's sums for `Count` uses into the operand's results.
template <int Count, class GetInputScale>
PARLOUR_DEVICE void finish_sums(float (&sums)[Count], const WeightOperand& operand, float row_scale, float bias,
                                GetInputScale get_input_scale) {
#pragma unroll
    for (int index = 0; index < Count; ++index) {
        sums[index] = sums[index] * row_scale * get_input_scale(index) + bias;
    }
    activate(operand.activation, sums);
}

// `other` is the second operand's result if the operands are gated, or else the value of `params.other`.
PARLOUR_DEVICE float combine_results(const MatmulParams& params, float result, float other) {
    return params.partition.is_gated || params.multiplies_other ? result * other : result + other;
}

}  // namespace parlour::cuda
