// A whole block normalizes one row. It takes `reduction_bytes` of shared memory.
#pragma once

#include "cuda/kernels/arithmetic.h"

namespace parlour::cuda {

// The sum of all threads' `x`, and the largest magnitude of their `y`. Each reduction of a kernel needs another `slot`.
PARLOUR_DEVICE float2 reduce_block(float2 own, int slot) {
    const auto reduce_warp = [](float2 value) {
        return float2{reduce_lanes(value.x, Sum{}), reduce_lanes(value.y, MaxMagnitude{})};
    };
    float2* warp_results = get_shared_memory<float2>() + slot * warp_lanes;
    own = reduce_warp(own);
    if (lane_index() == 0) {
        warp_results[warp_index()] = own;
    }
    __syncthreads();
    return reduce_warp(lane_index() < int(blockDim.x / warp_lanes) ? warp_results[lane_index()] : float2{});
}

PARLOUR_DEVICE void prefetch_norm(const NormParams& norm) {
    if (warp_index() == 0 && blockIdx.x + blockIdx.y == 0) {
        prefetch_l2(norm.weight, norm.size / 4 * sizeof(uint4));
    }
}

// `Count` vectors of a row that one thread loads together. They start at `first` and are `stride` columns apart.
template <int Width, int Count>
struct RowPart {
    Vector<float, Width> vectors[Count];

    PARLOUR_DEVICE RowPart(const float* row, int size, int first, int stride, float padding) {
        for_each([&](int vector, int index) { vectors[vector].at[index] = padding; });
        if (reinterpret_cast<uintptr_t>(row) % sizeof(vectors[0]) != 0 || size % Width != 0) {
            for_each([&](int vector, int index) {
                if (const int column = first + vector * stride + index; column < size) {
                    vectors[vector].at[index] = row[column];
                }
            });
            return;
        }
#pragma unroll
        for (int vector = 0; vector < Count; ++vector) {
            if (const int column = first + vector * stride; column < size) {
                vectors[vector] = *reinterpret_cast<const Vector<float, Width>*>(row + column);
            }
        }
    }

    PARLOUR_DEVICE float& at(int vector, int index) { return vectors[vector].at[index]; }

    template <class Function>
    static PARLOUR_DEVICE void for_each(Function function) {
#pragma unroll
        for (int index = 0; index < Width * Count; ++index) {
            function(index / Width, index % Width);
        }
    }
};

// With a norm, the results depend on the block's size.
template <bool HasNorm>
class NormalizedRow {
  public:
    PARLOUR_DEVICE NormalizedRow(const float* input, int size, const NormParams& norm)
        : input_(input), size_(size), norm_(norm) {
        if (HasNorm && norm.subtracts_mean) {
            mean_ = reduce_row(input, 0).x / static_cast<float>(size);
        }
        if constexpr (HasNorm) {
            float2 own{};
            for (int first = 4 * thread_index(); first < size; first += part_vectors * get_stride()) {
                Part values(input, size, first, get_stride(), mean_);
                Part weights(norm.weight, size, first, get_stride(), 0);
                Part::for_each([&](int vector, int index) {
                    const float deviation = values.at(vector, index) - mean_;
                    own = {fmaf(deviation, deviation, own.x),
                           fmaxf(own.y, fabsf(deviation * weights.at(vector, index)))};
                });
            }
            const float2 all = reduce_block(own, 1);
            scale_ = get_norm_scale(all.x, norm);
            bound_ = all.y * scale_ + (norm.bias ? reduce_row(norm.bias, 2).y : 0);
        } else {
            bound_ = reduce_row(input, 0).y;
        }
    }

    // No value has a larger magnitude, but for rounding.
    PARLOUR_DEVICE float get_bound() const { return bound_; }

    // Past the end of the row the values are zeros.
    template <int Width, int Count>
    PARLOUR_DEVICE RowPart<Width, Count> load(int first, int stride) const {
        RowPart<Width, Count> values(input_, size_, first, stride, mean_);
        if constexpr (HasNorm) {
            RowPart<Width, Count> weights(norm_.weight, size_, first, stride, 0);
            values.for_each([&](int vector, int index) {
                values.at(vector, index) = (values.at(vector, index) - mean_) * scale_ * weights.at(vector, index);
            });
            if (norm_.bias) {
                RowPart<Width, Count> biases(norm_.bias, size_, first, stride, 0);
                values.for_each([&](int vector, int index) { values.at(vector, index) += biases.at(vector, index); });
            }
        }
        return values;
    }

    // Calls `function(column, four values)` up to column `end`.
    template <class Function>
    PARLOUR_DEVICE void for_each_vector(int end, Function function) const {
        for (int first = 4 * thread_index(); first < end; first += part_vectors * get_stride()) {
            const Part values = load<4, part_vectors>(first, get_stride());
#pragma unroll
            for (int vector = 0; vector < part_vectors; ++vector) {
                if (first + vector * get_stride() < end) {
                    function(first + vector * get_stride(), values.vectors[vector]);
                }
            }
        }
    }

  private:
    static constexpr int part_vectors = HasNorm ? 2 : 4;
    using Part = RowPart<4, part_vectors>;

    static PARLOUR_DEVICE int get_stride() { return 4 * blockDim.x; }

    PARLOUR_DEVICE float2 reduce_row(const float* row, int slot) const {
        float2 own{};
        for (int first = 4 * thread_index(); first < size_; first += part_vectors * get_stride()) {
            Part values(row, size_, first, get_stride(), 0);
            Part::for_each([&](int vector, int index) {
                own = {own.x + values.at(vector, index), fmaxf(own.y, fabsf(values.at(vector, index)))};
            });
        }
        return reduce_block(own, slot);
    }

    const float* input_;
    int size_;
    const NormParams& norm_;
    float mean_ = 0;
    float scale_ = 1;
    float bound_;
};

}  // namespace parlour::cuda
