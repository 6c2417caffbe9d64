// The kernels that make, move or change rows, with no matmul and no state.
#include "cuda/kernels/row_norm.h"

namespace parlour::cuda {

// A block for each head of each row.
__launch_bounds__(tuning::max_row_threads) PARLOUR_KERNEL(normalize_rows, RowNormParams) {
    prefetch_norm(params.norm);
    wait_for_prior_grid();
    const int size = params.norm.size;
    const int first = blockIdx.x * size;
    const NormalizedRow<true> row(params.input.row(blockIdx.y) + first, size, params.norm);
    row.for_each_vector(size, [&](int column, const Vector<float, 4>& values) {
        RowPart<4, 1> multipliers(params.multiplier.row(blockIdx.y) + first, params.multiplier.data ? size : 0, column,
                                  0, 1);
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            if (column + index < size) {
                params.output.row(blockIdx.y)[first + column + index] = values.at[index] * multipliers.at(0, index);
            }
        }
    });
}

PARLOUR_KERNEL(apply_pointwise, PointwiseParams) {
    wait_for_prior_grid();
    const int column = grid_column();
    if (column < params.output.width) {
        float value = activate(params.activation, params.input.row(blockIdx.y)[params.input.width == 1 ? 0 : column]);
        if (params.other.data) {
            const float other = params.other.row(blockIdx.y)[column];
            value = params.multiplies ? value * other : value + other;
        }
        params.output.row(blockIdx.y)[column] = value;
    }
}

// A thread for each pair, and for each dimension that does not rotate. The output may be the input.
PARLOUR_KERNEL(rotate_rows, RotateParams) {
    wait_for_prior_grid();
    const RopeParams& rope = params.rope;
    const int index = grid_column() % params.head_size;
    const int head = grid_column() - index;
    const float* input = params.input.row(blockIdx.y) + head;
    float* output = params.output.row(blockIdx.y) + head;
    if (head < params.input.width && index >= 2 * rope.pairs) {
        output[index] = input[index];
    } else if (head < params.input.width && index < rope.pairs) {
        const float2 rotation = get_rotation(rope, params.tables.rows[blockIdx.y].position, index);
        const int first = rope.interleaved ? 2 * index : index;
        const int second = rope.interleaved ? first + 1 : first + rope.pairs;
        const float real = rotate_dimension(input, rope, rotation, first);
        output[second] = rotate_dimension(input, rope, rotation, second);
        output[first] = real;
    }
}

PARLOUR_KERNEL(unfold_rows, UnfoldParams) {
    wait_for_prior_grid();
    const int column = grid_column();
    const int row = blockIdx.y;
    if (column < params.output.width) {
        const int run = params.after.rows[row].run;
        const RunEntry& before = params.before.runs[run];
        const RunEntry& after = params.after.runs[run];
        const int token = row - after.first + after.start - before.start;
        const int source = token * params.stride - params.padding + column % params.taps * params.dilation;
        const bool is_inside = source >= 0 && source < before.count;
        params.output.row(row)[column] = is_inside ? params.input.row(before.first + source)[column / params.taps] : 0;
    }
}

}  // namespace parlour::cuda
