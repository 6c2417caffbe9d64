// A warp holds one attention or recurrent head in registers, and normalizes it.
#pragma once

#include "cuda/kernels/arithmetic.h"

namespace parlour::cuda {

// Lane l has the dimensions l, l + 32, and so on. Past the end of the head they are zeros.
template <int MaxSize>
struct WarpHead {
    static constexpr int count = MaxSize / warp_lanes;
    float values[count];

    // Calls `function(value, dimension)`.
    template <class Function>
    PARLOUR_DEVICE void for_each(Function function) {
#pragma unroll
        for (int index = 0; index < count; ++index) {
            function(values[index], index * warp_lanes + lane_index());
        }
    }

    PARLOUR_DEVICE void load(const float* head, int size) {
        for_each([&](float& value, int dimension) { value = dimension < size ? head[dimension] : 0; });
    }

    // An RMS norm with no bias. `weights` are those of `norm`, and without any it does nothing.
    PARLOUR_DEVICE void normalize(const NormParams& norm, const WarpHead& weights) {
        if (!norm.weight) {
            return;
        }
        float sum_of_squares = 0;
        for_each([&](float& value, int) { sum_of_squares = fmaf(value, value, sum_of_squares); });
        const float scale = get_norm_scale(reduce_lanes(sum_of_squares, Sum{}), norm);
#pragma unroll
        for (int index = 0; index < count; ++index) {
            values[index] = values[index] * scale * weights.values[index];
        }
    }
};

}  // namespace parlour::cuda
