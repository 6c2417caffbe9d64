// A model as Python describes it: weights, kinds of state, and ops over planned buffers.
//
// Each struct lists its fields, which are those of the Python dataclass that it is read from (program/ops.py).
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "core/activation.h"
#include "core/error.h"
#include "core/fields.h"

namespace parlour {

// A matrix in one of the model's files, one output per row, or a stack of them with one for each expert.
struct Weight {
    int type;  // as GGUF numbers it
    int rows;
    int columns;
    int file;
    uint64_t offset;
    int members;
    uint64_t member_stride;       // in bytes
    uint64_t row_stride;          // in bytes; more than a row's size if it is some columns of a wider matrix
    std::vector<float> codebook;  // for the types that need one

    PARLOUR_FIELDS(type, rows, columns, file, offset, members, member_stride, row_stride, codebook);
};

// Floats, a row per token: `width` columns from `offset` on, in a buffer whose rows are `stride` apart.
struct Value {
    int buffer;
    int offset;
    int width;
    int stride;

    PARLOUR_FIELDS(buffer, offset, width, stride);
};

// Keys and values, in pages. With a window, only that many of the latest positions are ever read.
struct PagedState {
    int heads;
    int head_size;
    int window;  // or 0

    PARLOUR_FIELDS(heads, head_size, window);
};

struct Gather {
    int weight;
    bool by_position;  // and not by token
    Value output;

    PARLOUR_FIELDS(weight, by_position, output);
};

// The rows of floats that each run brings.
struct Features {
    Value output;

    PARLOUR_FIELDS(output);
};

// Gives each output row its inputs for a 1-D convolution, as [channels][taps], which a Matmul then multiplies. A run
// can end up with fewer rows, and later ops number them afresh from 0.
struct Unfold {
    Value input;
    int taps;
    int stride;
    int padding;
    int dilation;
    Value output;

    PARLOUR_FIELDS(input, taps, stride, padding, dilation, output);
};

// Sums a value over the processes that share a model.
struct AllReduce {
    Value input;
    Value output;

    PARLOUR_FIELDS(input, output);
};

// The same constant in every row.
struct Fill {
    int constant;
    Value output;

    PARLOUR_FIELDS(constant, output);
};

// Applies to each segment of a row that is as long as `weight`.
struct Scaling {
    int weight;               // a constant
    std::optional<int> bias;  // a constant
    float epsilon;
    bool centred;  // layer norm, and not RMS norm

    PARLOUR_FIELDS(weight, bias, epsilon, centred);
};

struct Norm {
    Value input;
    Scaling scaling;
    Value output;

    PARLOUR_FIELDS(input, scaling, output);
};

struct Projection {
    int weight;
    std::optional<int> bias;  // a constant, with a row for each member of the weight
    Activation activation;
    Value output;

    PARLOUR_FIELDS(weight, bias, activation, output);
};

struct Matmul {
    Value input;
    std::vector<Projection> projections;
    std::optional<Scaling> norm;    // applied to the input
    bool gated;                     // two projections share an output, which is their product
    std::optional<Value> residual;  // added to the only projection

    PARLOUR_FIELDS(input, projections, norm, gated, residual);
};

// Chooses each token's experts. The output holds their numbers, best first, and then their shares.
struct Route {
    Value logits;
    bool normalised;             // the chosen shares add up to 1
    std::optional<int> factors;  // a constant, by which each expert's share is then multiplied
    Value output;

    PARLOUR_FIELDS(logits, normalised, factors, output);
};

// Multiplies each token by the members that `routes` names. Two projections share an output, which is their product.
struct ExpertMatmul {
    Value input;
    Value routes;
    std::vector<Projection> projections;
    bool mixed;  // each expert has its own part of the input, and the results are summed by their shares

    PARLOUR_FIELDS(input, routes, projections, mixed);
};

enum class Join { none, add, multiply };

// activation(input), joined with `other`. An input of one column serves all.
struct Pointwise {
    Value input;
    Activation activation;
    Join join;
    std::optional<Value> other;
    Value output;

    PARLOUR_FIELDS(input, activation, join, other, output);
};

enum class Pairing { interleaved, half_split };

struct Rotary {
    int frequencies;  // a constant: radians per position, one for each rotated pair
    Pairing pairing;
    float amplitude;

    bool operator==(const Rotary&) const = default;
    PARLOUR_FIELDS(frequencies, pairing, amplitude);
};

struct Rope {
    Value input;
    int head_size;
    Rotary rotary;
    Value output;

    PARLOUR_FIELDS(input, head_size, rotary, output);
};

struct KvWrite {
    int state;
    Value keys;
    Value values;

    PARLOUR_FIELDS(state, keys, values);
};

// How a query and a key make a score.
struct Scoring {
    float scale;
    bool causal;
    float cap;                  // or 0
    std::optional<int> slopes;  // a constant: what each head's score loses per position of distance
    std::optional<int> sinks;   // a constant: a score for each head that has no value
    float growth;               // the scale is times 1 + growth * ln(1 + position / growth_period)
    int growth_period;
    bool cross;  // reads all of the run's source, and not its own pages

    PARLOUR_FIELDS(scale, causal, cap, slopes, sinks, growth, growth_period, cross);
};

// Query heads are shared out evenly among the state's heads.
struct Attention {
    int state;
    Value queries;
    Scoring scoring;
    Value output;

    PARLOUR_FIELDS(state, queries, scoring, output);
};

// Convolves each column with its own past. The fixed state holds the latest `taps - 1` inputs, oldest first.
struct CausalConv {
    int state;  // in floats from the start of a slot
    Value input;
    int kernel;  // a constant: [taps][columns]
    Activation activation;
    Value output;

    PARLOUR_FIELDS(state, input, kernel, activation, output);
};

// The gated delta rule. The fixed state holds each value head's matrix, in strips of `strip_columns`.
struct DeltaScan {
    int state;  // in floats from the start of a slot
    Value queries;
    Value keys;
    Value values;
    Value steps;      // per value head: the state decays by exp(rate * softplus(step + step_bias))
    Value strengths;  // per value head
    int rates;        // a constant
    int step_bias;    // a constant
    int key_heads;
    bool grouped;  // neighbouring value heads share a key head; otherwise they take them in turn
    Value output;

    PARLOUR_FIELDS(state, queries, keys, values, steps, strengths, rates, step_bias, key_heads, grouped, output);
};

// Keeps the rows whose outputs are requested. Every later op works on those rows alone.
struct SelectRows {
    std::vector<Value> inputs;
    std::vector<Value> outputs;

    PARLOUR_FIELDS(inputs, outputs);
};

using Op = std::variant<Gather, Features, Unfold, AllReduce, Fill, Norm, Matmul, Route, ExpertMatmul, Pointwise, Rope,
                        KvWrite, Attention, CausalConv, DeltaScan, SelectRows>;
constexpr const char* op_names[] = {"Gather",    "Features",   "Unfold",       "AllReduce", "Fill", "Norm",
                                    "Matmul",    "Route",      "ExpertMatmul", "Pointwise", "Rope", "KvWrite",
                                    "Attention", "CausalConv", "DeltaScan",    "SelectRows"};

// The op of that name, after `fill(op)`.
template <size_t Index = 0>
Op make_op(std::string_view name, auto fill) {
    if constexpr (Index == std::variant_size_v<Op>) {
        throw Error("There is no op called " + std::string(name) + ".");
    } else if (name != op_names[Index]) {
        return make_op<Index + 1>(name, fill);
    } else {
        std::variant_alternative_t<Index, Op> op{};
        fill(op);
        return op;
    }
}

struct Program {
    std::vector<Weight> weights;
    std::vector<std::vector<float>> constants;
    std::vector<PagedState> states;
    int fixed_floats;                 // of the state that a sequence has whatever its length
    std::vector<int> buffer_strides;  // the widest that each buffer is used with
    std::vector<Op> ops;
    Value output;  // has a buffer to itself, which the caller provides

    PARLOUR_FIELDS(weights, constants, states, fixed_floats, buffer_strides, ops, output);
};

// Throws unless every index and shape in the program is consistent, so that executing it needs no checks.
void validate(const Program& program);

}  // namespace parlour
