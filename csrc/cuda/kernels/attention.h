// What the two kernels for attention over a paged cache share. Both multiply fp16 on the tensor cores.
//
// Each page's weighted sum starts from zero and has a power of two of its own, and pages are merged in order. A prefill
// block does that as it goes. When decoding, each page gets a block and `merge_attention_partials` gives the same bits.
#pragma once

#include <float.h>

#include <type_traits>

#include "cuda/kernels/arithmetic.h"
#include "cuda/state_params.h"

namespace parlour::cuda {

constexpr float min_exponent = -1e30f;
constexpr float weight_exponent = 13;  // keeps faint weights out of the subnormal range of fp16
constexpr int slice_steps = slice_size / 16;

// A page's integers are read as their upper byte plus a fraction. This turns that back into the integer.
PARLOUR_DEVICE float get_upper_byte_scale(const HeadFormat& format) {
    return format.element_bytes == 2 ? 256 : 1;
}

// Vectors of `Width` pairs of a page's integers. They are all loaded before any is used. Past the end of a head,
// callers load its last vector again: the queries are zeros there, and the outputs are not stored.
template <int ElementBytes, int Width, int Count>
class PagePairs {
  public:
    // `get_index(vector)` counts vectors from `start`.
    template <class GetIndex>
    PARLOUR_DEVICE void load(const uint8_t* start, GetIndex get_index) {
#pragma unroll
        for (int vector = 0; vector < Count; ++vector) {
            vectors_[vector] = reinterpret_cast<const Words*>(start)[get_index(vector)];
        }
    }

    // A pair rounded to fp16, or what that left out. A byte that is put in the mantissa of a power of two is added to
    // it, which spares a conversion.
    template <bool IsRemainder = false>
    PARLOUR_DEVICE Fp16x2 get(int vector, int index) const {
        if constexpr (ElementBytes == 1) {
            const uint32_t biased = vectors_[vector].at[index / 2] ^ replicate_16(0x8080);
            return IsRemainder
                       ? 0
                       : subtract_fp16x2(__byte_perm(biased, 0x64, index % 2 ? 0x4342 : 0x4140), replicate_16(0x6480));
        } else {
            const uint32_t pair = vectors_[vector].at[index];
            const Fp16x2 upper = __byte_perm(pair ^ replicate_16(0x8000), 0x64, 0x4341);         // 1,152 + the byte
            const Fp16x2 fraction = mask_and_or(pair, replicate_16(255), replicate_16(0x4400));  // 4 + the byte / 256
            const Fp16x2 whole = subtract_fp16x2(upper, replicate_16(0x6484));
            const Fp16x2 rounded = add_fp16x2(whole, fraction);
            return IsRemainder ? add_fp16x2(subtract_fp16x2(whole, rounded), fraction) : rounded;
        }
    }

  private:
    using Words = Vector<uint32_t, Width * ElementBytes / 2>;
    Words vectors_[Count];
};

// Both ends are included.
struct PositionRange {
    int first;
    int last;
};

PARLOUR_DEVICE PositionRange get_visible_range(const AttentionParams& params, const RunEntry& run, int token) {
    const int own_last = run.start + (params.causal ? token : run.count - 1);
    return {params.window ? max(run.start + token - params.window + 1, 0) : 0,
            params.state.table == source_table ? run.source_length - 1 : own_last};
}

// The denominator of one query's softmax, relative to 2^exponent.
struct alignas(8) SoftmaxSum {
    float denominator = 0;
    float exponent = min_exponent;
};

struct OnlineSoftmax {
    SoftmaxSum sum;
    float total_factor;
    float page_factor;

    PARLOUR_DEVICE void add_page(SoftmaxSum page) {
        const float exponent = fmaxf(sum.exponent, page.exponent);
        total_factor = fast_exp2(sum.exponent - exponent);
        page_factor = fast_exp2(page.exponent - exponent);
        sum = {merge(sum.denominator, page.denominator), exponent};
    }
    PARLOUR_DEVICE float merge(float total, float page_sum) const {
        return fmaf(page_sum, page_factor, total * total_factor);
    }
    // What turns a total into the output.
    PARLOUR_DEVICE float get_output_factor(const AttentionParams& params, int head) const {
        const float sink = params.sinks ? exp2f(params.sinks[head] * log2_e - (sum.exponent - weight_exponent)) : 0;
        return get_upper_byte_scale(params.state.format) / (sum.denominator + sink);
    }
};

// One of a lane's two queries. Those past the end of the run repeat its last, and store nothing.
struct Query {
    bool is_valid;
    int row;
    int head;
    int index;  // among the step's prepared queries
    PositionRange visible;
};

// One product of queries and keys. Those of a page are added in this order.
struct KeyPass {
    int first_dimension = 0;
    int term = 0;  // both rounded, then the queries' remainders, then the keys'

    PARLOUR_DEVICE KeyPass get_next(const AttentionParams& params) const {
        const bool has_more_terms = params.queries.planes == 2 && term < 2;
        return has_more_terms ? KeyPass{first_dimension, term + 1} : KeyPass{first_dimension + slice_size, 0};
    }
    PARLOUR_DEVICE bool is_valid(const AttentionParams& params) const {
        return first_dimension < params.state.format.padded_size;
    }
    PARLOUR_DEVICE int get_query_plane() const { return term == 1; }
    // Calls `function(std::bool_constant<whether the keys' remainders are multiplied>)`.
    template <class Function>
    PARLOUR_DEVICE void dispatch_keys(Function function) const {
        term == 2 ? function(std::true_type{}) : function(std::false_type{});
    }
};

// The left operands of a lane's two queries, for one slice of their dimensions.
struct QueryFragments {
    Fp16x2 steps[slice_steps][4];

    PARLOUR_DEVICE void load(const AttentionParams& params, const Query (&queries)[2], KeyPass pass) {
        const int size = params.state.format.padded_size;
#pragma unroll
        for (int which = 0; which < 2; ++which) {
            const size_t plane = size_t(queries[which].index) * params.queries.planes + pass.get_query_plane();
            const Fp16x2* pairs = params.queries.pairs + (plane * size + pass.first_dimension) / 2;
#pragma unroll
            for (int step = 0; step < slice_steps; ++step) {
                const bool is_inside = pass.first_dimension + 16 * step < size;
                const uint2 two =
                    is_inside ? reinterpret_cast<const uint2*>(pairs)[4 * step + lane_index() % 4] : uint2{};
                steps[step][which] = two.x;
                steps[step][2 + which] = two.y;
            }
        }
    }
};

// Up to `size` of a run's queries that read one head of the cache, and one slice of their outputs.
struct QueryBlock {
    const AttentionParams& params;
    const RunEntry& run;
    int group_size;
    int head;
    int first_dimension;
    int first;
    int count;

    PARLOUR_DEVICE QueryBlock(const AttentionParams& params, int block, int size)
        : params(params),
          run(params.tables.runs[block / params.run_blocks]),
          group_size(params.queries.heads / params.state.heads),
          head(blockIdx.y % params.state.heads),
          first_dimension(blockIdx.y / params.state.heads * slice_size),
          first(block % params.run_blocks * size),
          count(min(size, run.count * group_size - first)) {}

    PARLOUR_DEVICE int get_first_page() const {
        return get_visible_range(params, run, first / group_size).first / page_positions;
    }
    PARLOUR_DEVICE int get_last_page() const {
        return get_visible_range(params, run, (first + count - 1) / group_size).last / page_positions;
    }
    PARLOUR_DEVICE const uint8_t* get_page(int page) const {
        return as_global(run.pages[params.state.table][page]) + params.state.offset + head * params.state.format.bytes;
    }
    PARLOUR_DEVICE Query get_query(int index) const {
        const int own = first + min(index, count - 1);
        const int row = run.first + own / group_size;
        const int own_head = head * group_size + own % group_size;
        return {index < count, row, own_head, row * params.queries.heads + own_head,
                get_visible_range(params, run, own / group_size)};
    }
    // It is not there before `wait_for_prior_grid`.
    PARLOUR_DEVICE float load_scale(const Query& query) const {
        return params.queries.scales[query.index] * get_upper_byte_scale(params.state.format);
    }
};

PARLOUR_DEVICE void start_loading_scales(const uint8_t* page, PageScales& scales) {
    if (thread_index() < int(sizeof(scales) / sizeof(uint4))) {
        copy_async(reinterpret_cast<uint4*>(&scales) + thread_index(),
                   reinterpret_cast<const uint4*>(page) + thread_index());
    }
    commit_copies();
}

// The four lanes of a query share a page's positions, 16 each.
constexpr int lane_scores = page_positions / 4;
using Scores = float[2][lane_scores];

PARLOUR_DEVICE int get_score_position(int index) {
    return index / 8 * 32 + lane_index() % 4 * 8 + index % 8;
}

// The row of a page's values, which is a pair of positions, that a lane's right operand `index` of eight comes from.
PARLOUR_DEVICE int get_value_row(int index) {
    return get_score_position(2 * index) / 2;
}

// One of `PageScales`' arrays, at a lane's positions.
struct LaneScales {
    Vector<float, 4> vectors[lane_scores / 4];

    PARLOUR_DEVICE explicit LaneScales(const float* scales) {
#pragma unroll
        for (int index = 0; index < lane_scores; index += 4) {
            vectors[index / 4] = *reinterpret_cast<const Vector<float, 4>*>(scales + get_score_position(index));
        }
    }
    PARLOUR_DEVICE float operator[](int index) const { return vectors[index / 4].at[index % 4]; }
};

// Turns the products of a lane's first `QueryCount` queries into weights that include the values' scales.
template <int QueryCount>
PARLOUR_DEVICE void compute_weights(const AttentionParams& params, const Query (&queries)[2],
                                    const float (&query_scales)[2], int first_position, const PageScales& scales,
                                    Scores& scores, SoftmaxSum (&sums)[2]) {
    const auto for_each_score = [&](auto function) {
#pragma unroll
        for (int index = 0; index < QueryCount * lane_scores; ++index) {
            function(scores[index / lane_scores][index % lane_scores], index / lane_scores, index % lane_scores);
        }
    };
    const LaneScales key_scales(scales.keys);
    for_each_score([&](float& score, int, int index) { score *= key_scales[index]; });
    float factors[2] = {query_scales[0], query_scales[1]};
    if (params.cap != 0 || params.slopes) {
        const float cap = params.cap * log2_e;
        for_each_score([&](float& score, int which, int index) {
            score = cap != 0 ? cap * tanhf(score * factors[which] / cap) : score * factors[which];
            const int distance = first_position + get_score_position(index) - queries[which].visible.last;
            score = fmaf(params.slopes ? params.slopes[queries[which].head] * log2_e : 0, distance, score);
        });
        factors[0] = factors[1] = 1;
    }
    const LaneScales value_exponents(scales.value_exponents);
    for_each_score(
        [&](float& score, int which, int index) { score = fmaf(score, factors[which], value_exponents[index]); });

    const auto is_visible = [&](int which, int position) {
        return first_position + position >= queries[which].visible.first &&
               first_position + position <= queries[which].visible.last;
    };
    const bool is_masked = !is_visible(QueryCount - 1, 0) || !is_visible(0, page_positions - 1);
    if (is_masked) {
        for_each_score([&](float& score, int which, int index) {
            score = is_visible(which, get_score_position(index)) ? score : -INFINITY;
        });
    }
    sums[0] = sums[1] = {};
    for_each_score([&](float& score, int which, int) { sums[which].exponent = fmaxf(sums[which].exponent, score); });
#pragma unroll
    for (int which = 0; which < QueryCount; ++which) {
        sums[which].exponent = ceilf(reduce_lanes<4>(sums[which].exponent, Maximum{}));
    }
    const LaneScales value_inverses(scales.value_inverses);
    for_each_score([&](float& score, int which, int index) {
        score = fast_exp2(score - (sums[which].exponent - weight_exponent));
        // A masked position may hold anything, a NaN too.
        sums[which].denominator = fmaf(score, fminf(value_inverses[index], FLT_MAX), sums[which].denominator);
    });
#pragma unroll
    for (int which = 0; which < QueryCount; ++which) {
        sums[which].denominator = reduce_lanes<4>(sums[which].denominator, Sum{});
    }
}

// The left operands that multiply a page's values.
using PageWeights = Fp16x2[lane_scores / 4][4];

PARLOUR_DEVICE void round_weights(const Scores& scores, PageWeights& weights) {
#pragma unroll
    for (int index = 0; index < lane_scores; ++index) {
        weights[index / 4][index % 4] =
            pack_fp16x2(scores[index % 2][index / 2 * 2], scores[index % 2][index / 2 * 2 + 1]);
    }
}

}  // namespace parlour::cuda
