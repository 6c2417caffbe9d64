// One panel of a matrix product: chooses between the tiles, and applies bias, activation, gate and residual.
#pragma once

#include "cpu/kernels/activations.h"
#include "cpu/kernels/tile.h"

namespace parlour::cpu::PARLOUR_ISA {

constexpr int panel_rows = tile_vectors * lanes;
// Up to this many tokens read the weights as they are packed. More share one unpacking.
constexpr int max_packed_tokens = smaller(4, tile_tokens);
// The part of a panel that is unpacked at a time. It stays well within the second-level cache.
constexpr int segment_bytes = 64 * 1024;

template <bool IsWhole>
PARLOUR_INLINE void finish_rows(const PanelJob job, const Floats* sums, int first, int count) {
    for (int token = first; token < first + count; ++token) {
        const float unit = job.units[token];
        unroll<tile_vectors>([&](auto vector) PARLOUR_ALWAYS {
            const int row = vector * lanes;
            const int rows = IsWhole ? lanes : job.rows - row;
            float* output = job.output + token * job.output_stride + row;
            Floats values = sums[token * tile_vectors + vector] * unit;
            if (job.bias) {
                values += load_some(job.bias + row, rows);
            }
            if (job.activation.curve != Curve::identity) {
                values = activate(job.activation, values);
            }
            if (job.gated) {
                values *= load_some(output, rows);
            }
            if (job.residual) {
                values += load_some(job.residual + token * job.residual_stride + row, rows);
            }
            store_some(output, values, rows);
        });
    }
}

__attribute__((noinline)) inline void finish_tokens(const PanelJob& job, const Floats* sums, int first, int count) {
    job.rows >= panel_rows ? finish_rows<true>(job, sums, first, count) : finish_rows<false>(job, sums, first, count);
}

inline void prefetch_outputs(const PanelJob& job, int first, int count) {
    for (int token = first; token < first + count; ++token) {
        for (int row = 0; row < panel_rows; row += cache_line / sizeof(float)) {
            __builtin_prefetch(job.output + token * job.output_stride + row, 1);
            if (job.residual) {
                __builtin_prefetch(job.residual + token * job.residual_stride + row);
            }
        }
    }
}

// Takes every token through one segment of a panel. `ahead_bytes` at `weights.ahead` are prefetched meanwhile.
template <class Format>
void multiply_segment(const PanelJob& job, TileWeights weights, int first_slice, size_t ahead_bytes, Floats* sums) {
    using Code = typename Format::Code;
    constexpr int tile = tokens_in_tile<Code>;
    const int row_slices = job.columns / Format::values;
    const bool is_last = first_slice + weights.slices == row_slices;
    weights.ahead_step = ahead_bytes / (size_t(weights.slices) * ((job.tokens + tile - 1) / tile)) + 1;
    for (int first = 0; first < job.tokens; first += tile) {
        const int count = smaller(tile, job.tokens - first);
        const auto* inputs = reinterpret_cast<const InputSlice<Code>*>(job.inputs) + size_t(first) * row_slices;
        if (is_last) {
            prefetch_outputs(job, first, count);
        }
        with_constant<tile>(count, [&](auto tokens) PARLOUR_ALWAYS {
            if (first_slice == 0) {
                unroll<tokens * tile_vectors>([&](auto index)
                                                  PARLOUR_ALWAYS { sums[first * tile_vectors + index] = Floats{}; });
            }
            multiply_tile<Format, tokens>(weights, inputs + first_slice * tokens, sums + first * tile_vectors);
        });
        if (is_last) {
            finish_tokens(job, sums, first, count);
        }
        weights.ahead += weights.ahead_step * weights.slices;
    }
}

template <class Format>
void multiply_panel(const PanelJob& job) {
    using Code = typename Format::Code;
    const int blocks = job.columns / Format::values;
    const size_t vector_stride = blocks * packed_block_bytes<Format>;
    Floats* sums = reinterpret_cast<Floats*>(job.scratch + panel_scratch_bytes);

    if constexpr (!is_floating<Format>) {
        if (job.tokens <= max_packed_tokens) {
            const auto* inputs = reinterpret_cast<const InputSlice<Code>*>(job.inputs);
            for (int vector = 0; vector < tile_vectors; ++vector) {
                with_constant<max_packed_tokens>(job.tokens, [&](auto tokens) PARLOUR_ALWAYS {
                    multiply_packed<Format, tokens>(job.weights + vector * vector_stride, blocks, inputs,
                                                    sums + vector);
                });
            }
            return finish_tokens(job, sums, 0, job.tokens);
        }
    }

    constexpr int block_slices = Format::values / input_slice_values<Code>;
    constexpr int block_bytes = is_floating<Format> ? Format::bytes : Format::values * 5 / 4;
    constexpr int max_blocks = larger(1, segment_bytes / (block_bytes * panel_rows));
    const int segment_count = (blocks + max_blocks - 1) / max_blocks;
    for (int segment = 0; segment < segment_count; ++segment) {
        const int first = blocks * segment / segment_count;
        const int count = blocks * (segment + 1) / segment_count - first;
        const uint8_t* packed = job.weights + first * packed_block_bytes<Format>;
        const uint8_t* next_panel = job.weights + tile_vectors * (vector_stride + first * packed_block_bytes<Format>);
        const size_t ahead_bytes = tile_vectors * count * packed_block_bytes<Format>;
        if constexpr (is_floating<Format>) {
            multiply_segment<Format>(job, {packed, vector_stride, count, next_panel, 0}, first, ahead_bytes, sums);
        } else {
            const TileWeights weights{job.scratch, count * block_slices * packed_block_bytes<Unpacked<Code>>,
                                      count * block_slices, next_panel, 0};
            for (int vector = 0; vector < tile_vectors; ++vector) {
                unpack_blocks<Format>(packed + vector * vector_stride, count,
                                      job.scratch + vector * weights.vector_stride);
            }
            multiply_segment<Unpacked<Code>>(job, weights, first * block_slices, ahead_bytes, sums);
        }
    }
}

template <class Format>
void multiply_panels(const PanelJob& whole) {
    for (PanelJob job = whole; job.rows > 0; job.rows -= panel_rows) {
        multiply_panel<Format>(job);
        job.weights += tile_vectors * (job.columns / Format::values) * packed_block_bytes<Format>;
        job.bias += job.bias ? panel_rows : 0;
        job.residual += job.residual ? panel_rows : 0;
        job.output += panel_rows;
    }
}

template <class Format>
constexpr WeightKernels weight_kernels() {
    using Code = typename Format::Code;
    return {.type = Format::type,
            .block_values = Format::values,
            .block_bytes = Format::bytes,
            .prepared_block_bytes = sizeof(InputSlice<Code>) * (Format::values / input_slice_values<Code>),
            .pack = pack_rows<Format>,
            .read_row = read_row<Format>,
            .prepare = prepare_input<Code>,
            .multiply = multiply_panels<Format>};
}

}  // namespace parlour::cpu::PARLOUR_ISA
