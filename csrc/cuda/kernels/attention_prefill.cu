// Attention for prefill. A warp has 16 queries. A page passes through shared memory as slices of keys and then one of
// values, and each slice is loaded and converted to fp16 while the one before it is multiplied.
#include "cuda/kernels/attention.h"

namespace parlour::cuda {
namespace {

constexpr int dimension_tiles = slice_size / 8;
constexpr int slice_vectors = slice_size * page_positions / 8;
constexpr int key_row_vectors = page_positions / 4;
constexpr int value_row_vectors = slice_size / 4;

// One thread's part of a slice, on its way from global to shared memory.
template <int ElementBytes>
class SliceLoader {
  public:
    PARLOUR_DEVICE explicit SliceLoader(const HeadFormat& format) : format_(format) {}

    PARLOUR_DEVICE void load_keys(const uint8_t* page, int first_dimension) {
        const int first = first_dimension / 2 * key_row_vectors;
        pairs_.load(page + format_.keys_offset, [&](int round) {
            return min(first + get_vector(round), format_.padded_size / 2 * key_row_vectors - 1);
        });
    }

    PARLOUR_DEVICE void load_values(const uint8_t* page, int first_dimension) {
        const int dimension = min(first_dimension + 4 * (thread_index() % value_row_vectors), format_.padded_size - 4);
        pairs_.load(page + format_.values_offset, [&](int round) {
            const int row = get_vector(round) / value_row_vectors;
            return (row * format_.padded_size + dimension) >> 2;
        });
    }

    PARLOUR_DEVICE void store_keys(PrefillMemory& shared, KeyPass pass = {}) {
        pass.dispatch_keys([&](auto is_remainder) {
            store<is_remainder>(
                [&](int vector) -> uint4& { return shared.keys[vector / key_row_vectors][vector % key_row_vectors]; });
        });
    }

    // The rows that a warp reads together become neighbours.
    PARLOUR_DEVICE void store_values(PrefillMemory& shared) {
        store<false>([&](int vector) -> uint4& {
            const int row = vector / value_row_vectors;
            return shared.values[row / 16 * 16 + row % 4 * 4 + row / 4 % 4][vector % value_row_vectors];
        });
    }

  private:
    static constexpr int rounds = slice_vectors / prefill_attention_threads;

    static PARLOUR_DEVICE int get_vector(int round) { return round * prefill_attention_threads + threadIdx.x; }

    template <bool IsRemainder, class GetTarget>
    PARLOUR_DEVICE void store(GetTarget get_target) {
#pragma unroll
        for (int round = 0; round < rounds; ++round) {
            const auto get = [&](int index) { return pairs_.template get<IsRemainder>(round, index); };
            get_target(get_vector(round)) = {get(0), get(1), get(2), get(3)};
        }
    }

    const HeadFormat& format_;
    PagePairs<ElementBytes, 4, rounds> pairs_;
};

// Adds the products with four tiles, whose columns are interleaved: column c of tile j is word j of vector c.
PARLOUR_DEVICE void multiply_four_tiles(float (*sums)[4], const Fp16x2 (&left)[4], uint4 low, uint4 high) {
    mma_m16n8k16(sums[0], left, low.x, high.x);
    mma_m16n8k16(sums[1], left, low.y, high.y);
    mma_m16n8k16(sums[2], left, low.z, high.z);
    mma_m16n8k16(sums[3], left, low.w, high.w);
}

PARLOUR_DEVICE void add_key_products(const QueryFragments& fragments, const PrefillMemory& shared, int dimension_count,
                                     float (&products)[page_positions / 8][4]) {
    const auto add_steps = [&](int first, int end) {
#pragma unroll
        for (int index = 2 * first; index < 2 * end; ++index) {
            const int row = 8 * (index / 2) + 2 * (lane_index() % 4);
            const int vector = 8 * (index % 2) + lane_index() / 4;
            multiply_four_tiles(products + 4 * (index % 2), fragments.steps[index / 2], shared.keys[row][vector],
                                shared.keys[row + 1][vector]);
        }
    };
    add_steps(0, slice_steps / 2);
    if (dimension_count > slice_size / 2) {
        add_steps(slice_steps / 2, slice_steps);
    }
}

PARLOUR_DEVICE void add_weighted_values(const PageWeights& weights, const PrefillMemory& shared, int dimension_count,
                                        const OnlineSoftmax (&softmax)[2], float (&totals)[dimension_tiles][4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        if (half * slice_size / 2 < dimension_count) {
            float sums[dimension_tiles / 2][4] = {};
#pragma unroll
            for (int index = 0; index < 8; ++index) {
                const int row = 8 * (index / 2) + lane_index() % 4;
                const int vector = 16 * half + 8 * (index % 2) + lane_index() / 4;
                multiply_four_tiles(sums + 4 * (index % 2), weights[index / 2], shared.values[row][vector],
                                    shared.values[row + 4][vector]);
            }
#pragma unroll
            for (int index = 0; index < 2 * dimension_tiles; ++index) {
                float& total = totals[half * dimension_tiles / 2 + index / 4][index % 4];
                total = softmax[index % 4 / 2].merge(total, sums[index / 4][index % 4]);
            }
        }
    }
}

PARLOUR_DEVICE void store_outputs(const AttentionParams& params, const Query& query, int which, int first_dimension,
                                  const OnlineSoftmax& softmax, const float (&totals)[dimension_tiles][4]) {
    const int size = params.state.format.size;
    float* output = params.output.row(query.row) + query.head * size;
    const float factor = softmax.get_output_factor(params, query.head);
    const bool is_aligned = reinterpret_cast<uintptr_t>(output) % sizeof(float4) == 0;
#pragma unroll
    for (int index = 0; index < dimension_tiles / 2; ++index) {
        const int dimension = first_dimension + index / 2 * 32 + lane_index() % 4 * 8 + index % 2 * 4;
        Vector<float, 4> values;
#pragma unroll
        for (int tile = 0; tile < 4; ++tile) {
            values.at[tile] = totals[index / 2 * 4 + tile][2 * which + index % 2] * factor;
        }
        if (is_aligned && dimension + 4 <= size) {
            *reinterpret_cast<Vector<float, 4>*>(output + dimension) = values;
            continue;
        }
#pragma unroll
        for (int tile = 0; tile < 4; ++tile) {
            if (dimension + tile < size) {
                output[dimension + tile] = values.at[tile];
            }
        }
    }
}

// With one pass, the queries stay in registers.
template <int ElementBytes, bool HasOnePass>
PARLOUR_DEVICE void attend_to_pages(const AttentionParams& params) {
    const HeadFormat& format = params.state.format;
    const QueryBlock block(params, gridDim.x - 1 - blockIdx.x, prefill_block_queries);  // the longest start first
    wait_for_prior_grid();
    if (block.count <= 0) {
        return;
    }
    const int first_query = warp_index() * tile_rows + lane_index() / 4;
    const Query queries[2] = {block.get_query(first_query), block.get_query(first_query + 8)};
    const float query_scales[2] = {block.load_scale(queries[0]), block.load_scale(queries[1])};
    PrefillMemory& shared = *get_shared_memory<PrefillMemory>();
    const int last_page = block.get_last_page();
    int page_index = block.get_first_page();
    const uint8_t* page = block.get_page(page_index);
    SliceLoader<ElementBytes> loader(format);
    loader.load_keys(page, 0);
    QueryFragments fragments;
    fragments.load(params, queries, {});
    loader.store_keys(shared);

    OnlineSoftmax softmax[2];
    float totals[dimension_tiles][4] = {};
#pragma unroll 1
    for (; page_index <= last_page; ++page_index) {
        const uint8_t* next_page = block.get_page(min(page_index + 1, last_page));
        __syncthreads();
        start_loading_scales(page, shared.scales);
        float products[page_positions / 8][4] = {};
        KeyPass pass;
#pragma unroll 1
        while (!HasOnePass && pass.get_next(params).is_valid(params)) {
            loader.load_keys(page, pass.get_next(params).first_dimension);
            add_key_products(fragments, shared, format.padded_size - pass.first_dimension, products);
            pass = pass.get_next(params);
            fragments.load(params, queries, pass);
            __syncthreads();
            loader.store_keys(shared, pass);
            __syncthreads();
        }
        loader.load_values(page, block.first_dimension);
        add_key_products(fragments, shared, format.padded_size - pass.first_dimension, products);
        loader.store_values(shared);
        loader.load_keys(next_page, 0);
        wait_for_copies<0>();
        __syncthreads();

        Scores scores;
#pragma unroll
        for (int index = 0; index < 2 * lane_scores; ++index) {
            const int which = index / lane_scores;
            const int own = index % lane_scores;
            scores[which][own] = products[own / 8 * 4 + own % 4][2 * which + own / 4 % 2];
        }
        SoftmaxSum sums[2];
        compute_weights<2>(params, queries, query_scales, page_index * page_positions, shared.scales, scores, sums);
        softmax[0].add_page(sums[0]);
        softmax[1].add_page(sums[1]);
        PageWeights weights;
        round_weights(scores, weights);
        add_weighted_values(weights, shared, format.padded_size - block.first_dimension, softmax, totals);
        if constexpr (!HasOnePass) {
            fragments.load(params, queries, {});
        }
        loader.store_keys(shared);
        page = next_page;
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
        if (queries[which].is_valid) {
            store_outputs(params, queries[which], which, block.first_dimension, softmax[which], totals);
        }
    }
}

}  // namespace

__launch_bounds__(prefill_attention_threads, tuning::prefill_attention_occupancy)
    PARLOUR_KERNEL(attention_prefill, AttentionParams) {
    const HeadFormat& format = params.state.format;
    if (format.element_bytes == 1) {
        attend_to_pages<1, false>(params);
    } else if (!KeyPass{}.get_next(params).is_valid(params)) {
        attend_to_pages<2, true>(params);
    } else {
        attend_to_pages<2, false>(params);
    }
}

}  // namespace parlour::cuda
