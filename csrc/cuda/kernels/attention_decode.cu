// Attention for decoding. A block has one page and up to 16 queries. Each of its warps takes a quarter of the keys'
// positions and a quarter of the values' dimensions, straight from memory to registers.
#include "cuda/kernels/attention.h"

namespace parlour::cuda {
namespace {

PARLOUR_DEVICE float* get_partial(const AttentionParams& params, size_t query, int slot) {
    return params.partials + (query * params.page_slots + slot) * (params.state.format.padded_size + partial_tail);
}

// Leaves the products of the queries and a page's keys in shared memory.
template <int ElementBytes>
PARLOUR_DEVICE void compute_scores(const AttentionParams& params, const Query (&queries)[2], const uint8_t* page,
                                   DecodeMemory& shared) {
    const HeadFormat& format = params.state.format;
    const int group = lane_index() / 4;
    const int member = lane_index() % 4;
    float scores[2][4] = {};  // of the even positions, and the odd
#pragma unroll 1
    for (KeyPass pass; pass.is_valid(params); pass = pass.get_next(params)) {
        PagePairs<ElementBytes, 2, 2 * slice_steps> keys;
        keys.load(page + format.keys_offset, [&](int index) {
            const int pair = pass.first_dimension / 2 + index / 2 * 8 + 2 * member + index % 2;
            return min(pair, format.padded_size / 2 - 1) * (page_positions / 2) + 8 * warp_index() + group;
        });
        QueryFragments fragments;
        fragments.load(params, queries, pass);
        pass.dispatch_keys([&](auto is_remainder) {
#pragma unroll
            for (int index = 0; index < 2 * slice_steps; ++index) {
                const int step = index / 2;
                mma_m16n8k16(scores[index % 2], fragments.steps[step],
                             keys.template get<is_remainder>(2 * step, index % 2),
                             keys.template get<is_remainder>(2 * step + 1, index % 2));
            }
        });
    }
#pragma unroll
    for (int part = 0; part < 4; part += 2) {
        *reinterpret_cast<float4*>(&shared.scores[group + 4 * part][16 * warp_index() + 4 * member]) = {
            scores[0][part], scores[1][part], scores[0][part + 1], scores[1][part + 1]};
    }
}

template <int ElementBytes>
PARLOUR_DEVICE void attend_to_page(const AttentionParams& params) {
    const HeadFormat& format = params.state.format;
    const QueryBlock block(params, blockIdx.x, tile_rows);
    const int page_index = get_visible_range(params, block.run, 0).first / page_positions + blockIdx.z;
    if (block.count <= 0 || page_index < block.get_first_page() || page_index > block.get_last_page()) {
        return wait_for_prior_grid();
    }
    const uint8_t* page = block.get_page(page_index);
    if (warp_index() == 0) {
        prefetch_l2(page, static_cast<int>(format.bytes));
    }
    const int group = lane_index() / 4;
    const Query queries[2] = {block.get_query(group), block.get_query(group + 8)};
    wait_for_prior_grid();

    DecodeMemory& shared = *get_shared_memory<DecodeMemory>();
    start_loading_scales(page, shared.scales);
    const float query_scales[2] = {block.load_scale(queries[0]), block.load_scale(queries[1])};
    const int first_dimension = block.first_dimension + 32 * warp_index();
    PagePairs<ElementBytes, 4, lane_scores / 2> values;
    values.load(page + format.values_offset, [&](int index) {
        return (get_value_row(index) * format.padded_size + min(first_dimension + 4 * group, format.padded_size - 4)) >>
               2;
    });
    compute_scores<ElementBytes>(params, queries, page, shared);
    wait_for_copies<0>();
    __syncthreads();

    Scores scores;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
        const LaneScales products(shared.scores[group + 8 * which]);
#pragma unroll
        for (int index = 0; index < lane_scores; ++index) {
            scores[which][index] = products[index];
        }
    }
    SoftmaxSum sums[2];
    if (block.count > 8) {
        compute_weights<2>(params, queries, query_scales, page_index * page_positions, shared.scales, scores, sums);
    } else {
        compute_weights<1>(params, queries, query_scales, page_index * page_positions, shared.scales, scores, sums);
    }
    PageWeights weights;
    round_weights(scores, weights);
    float outputs[4][4] = {};  // the tiles take every fourth dimension each
#pragma unroll
    for (int index = 0; index < lane_scores; ++index) {
        const int step = index / 4;
        mma_m16n8k16(outputs[index % 4], weights[step], values.get(2 * step, index % 4),
                     values.get(2 * step + 1, index % 4));
    }
#pragma unroll
    for (int part = 0; part < 4; ++part) {
        const Query& query = queries[part / 2];
        float* partial = get_partial(params, query.index, blockIdx.z);
        const int dimension = first_dimension + 8 * (lane_index() % 4) + 4 * (part % 2);
        if (query.is_valid && dimension < format.padded_size) {
            *reinterpret_cast<float4*>(partial + dimension) = {outputs[0][part], outputs[1][part], outputs[2][part],
                                                               outputs[3][part]};
        }
        if (query.is_valid && dimension == 0) {
            *reinterpret_cast<SoftmaxSum*>(partial + format.padded_size) = sums[part / 2];
        }
    }
}

}  // namespace

__launch_bounds__(decode_attention_threads, tuning::decode_attention_occupancy)
    PARLOUR_KERNEL(attention_decode, AttentionParams) {
    params.state.format.element_bytes == 2 ? attend_to_page<2>(params) : attend_to_page<1>(params);
}

// A block for each 32 dimensions of each head of each row. All threads load the partials, and one warp merges them.
__launch_bounds__(merge_threads) PARLOUR_KERNEL(merge_attention_partials, AttentionParams) {
    const HeadFormat& format = params.state.format;
    const int row = blockIdx.y;
    const int head = blockIdx.x;
    const int first_dimension = blockIdx.z * warp_lanes;
    const RunEntry& run = params.tables.runs[params.tables.rows[row].run];
    const PositionRange visible = get_visible_range(params, run, row - run.first);
    const int first_page = visible.first / page_positions;
    const int page_count = visible.last / page_positions + 1 - first_page;
    const float* partials = get_partial(params, size_t(row) * params.queries.heads + head,
                                        first_page - get_visible_range(params, run, 0).first / page_positions);
    wait_for_prior_grid();

    constexpr int page_vectors = sizeof(MergedPartial) / sizeof(uint4);
    MergedPartial* loaded = get_shared_memory<MergedPartial>();
    OnlineSoftmax softmax;
    float total = 0;
    for (int first = 0; first < page_count; first += merge_pages) {
        const int count = min(merge_pages, page_count - first);
        for (int index = thread_index(); index < count * page_vectors; index += merge_threads) {
            const int vector = index % page_vectors;
            const int offset = vector < page_vectors - 1 ? first_dimension + 4 * vector : format.padded_size;
            const float* source = partials + (first + index / page_vectors) * (format.padded_size + partial_tail);
            copy_async(reinterpret_cast<uint4*>(loaded) + index,
                       reinterpret_cast<const uint4*>(source + min(offset, format.padded_size)));
        }
        commit_copies();
        wait_for_copies<0>();
        __syncthreads();
#pragma unroll 8
        for (int page = 0; page < (warp_index() == 0 ? count : 0); ++page) {
            softmax.add_page(*reinterpret_cast<const SoftmaxSum*>(loaded[page].tail));
            total = softmax.merge(total, loaded[page].sums[lane_index()]);
        }
        __syncthreads();
    }
    if (const int dimension = first_dimension + thread_index(); warp_index() == 0 && dimension < format.size) {
        params.output.row(row)[head * format.size + dimension] = total * softmax.get_output_factor(params, head);
    }
}

}  // namespace parlour::cuda
