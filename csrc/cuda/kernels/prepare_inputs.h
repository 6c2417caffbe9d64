// A whole block rounds one use's inputs to fp16, in the layout of a matmul kernel.
#pragma once

#include "cuda/kernels/row_norm.h"
#include "cuda/matmul_params.h"

namespace parlour::cuda {

// Calls `function(NormalizedRow)`.
template <class Function>
PARLOUR_DEVICE void with_normalized_row(const RawInputs& raw, int use, Function function) {
    if (raw.norm.weight) {
        function(NormalizedRow<true>(raw.values.get_use(use), raw.columns, raw.norm));
    } else {
        function(NormalizedRow<false>(raw.values.get_use(use), raw.columns, raw.norm));
    }
}

// Stores the slot's scale, and returns the factor that brings the row's values into the range of fp16.
PARLOUR_DEVICE float store_input_scale(float bound, const PreparedInputs& prepared, int slot) {
    const float scale = get_fp16_scale(bound);
    if (thread_index() == 0) {
        prepared.scales[slot] = scale;
    }
    return invert_power_of_two(scale);
}

// `get_value(index)` gives the values of `Pairs` pairs.
template <int Pairs, class GetValue>
PARLOUR_DEVICE void store_pairs(void* target, size_t plane_vectors, float factor, GetValue get_value) {
    using Words = Vector<Fp16x2, Pairs>;
    Words words;
#pragma unroll
    for (int pair = 0; pair < Pairs; ++pair) {
        words.at[pair] = pack_fp16x2(get_value(2 * pair) * factor, get_value(2 * pair + 1) * factor);
    }
    *static_cast<Words*>(target) = words;
    if (plane_vectors) {
#pragma unroll
        for (int pair = 0; pair < Pairs; ++pair) {
            words.at[pair] =
                pack_remainders(get_value(2 * pair) * factor, get_value(2 * pair + 1) * factor, words.at[pair]);
        }
        static_cast<Words*>(target)[4 / Pairs * plane_vectors] = words;
    }
}

template <int Slots, bool HasNorm>
PARLOUR_DEVICE void store_for_small_batch(const NormalizedRow<HasNorm>& row, const PreparedInputs& prepared, int slot) {
    const float factor = store_input_scale(row.get_bound(), prepared, slot);
    uint4* vectors = prepared.get_batch(slot / Slots);
    row.for_each_vector(prepared.chunk_count * chunk_columns, [&](uint32_t column, const Vector<float, 4>& values) {
        const int vector =
            get_small_batch_index(column / chunk_columns, column / 8 % 4, slot % Slots, column / lane_columns, Slots);
        store_pairs<2>(reinterpret_cast<uint2*>(vectors + vector) + column / 4 % 2, prepared.plane_vectors, factor,
                       [&](int index) { return values.at[index]; });
    });
}

}  // namespace parlour::cuda
