// The register tile of a matrix product: Vectors x lanes weight rows times Tokens inputs.
//
// A group's integer sum is exact, and it joins its float sum by the same operations in the same order in every
// tile shape. That is why a token's result does not depend on its batch.
#pragma once

#include "cpu/kernels/inputs.h"
#include "cpu/kernels/packing.h"

namespace parlour::cpu::PARLOUR_ISA {

// Calls `body(token, vector)` for each place in a tile.
template <int Tokens, int Vectors, class Body>
PARLOUR_INLINE void each_place(Body body) {
    unroll<Tokens * Vectors>([&](auto index) PARLOUR_ALWAYS { body(index / Vectors, index % Vectors); });
}

// Adds Steps steps of a slice to `sums` by `product(sum, weights, input)`, loading each operand once.
template <int Steps, class Format, class Sum, int Tokens, int Vectors, class Product>
PARLOUR_INLINE void add_steps(const Format* blocks, int slice, const InputSlice<typename Format::Code>* inputs,
                              int first_step, Sum (&sums)[Tokens][Vectors], Product product) {
    unroll<Steps>([&](auto step) PARLOUR_ALWAYS {
        Words weights[Vectors];
        unroll<Vectors>([&](auto vector)
                            PARLOUR_ALWAYS { weights[vector] = blocks[vector].codes(slice, first_step + step); });
        unroll<Tokens>([&](auto token) PARLOUR_ALWAYS {
            const Words input = splat(load<uint32_t>(inputs[token].codes + 4 * (first_step + step)));
            add_products(sums[token],
                         [&](int vector, Sum sum) PARLOUR_ALWAYS { return product(sum, weights[vector], input); });
        });
    });
}

// The integer sums over one group of a slice.
template <class Format, int Vectors, int Tokens>
PARLOUR_INLINE void sum_group(const Format* blocks, int slice, const InputSlice<typename Format::Code>* inputs,
                              int group, Words (&totals)[Tokens][Vectors]) {
    using Code = typename Format::Code;
    const auto start = [&](int token, int term)
                           PARLOUR_ALWAYS { return Code::centre != 0 ? splat(inputs[token].terms[term]) : Words{}; };
#if PARLOUR_NARROW_SUMS
    constexpr int steps = InputSlice<Code>::chain_steps;
    unroll<Code::group_steps / steps>([&](auto chain_in_group) PARLOUR_ALWAYS {
        const int chain = group * (Code::group_steps / steps) + chain_in_group;
        HalfWords pairs[Tokens][Vectors];
        each_place<Tokens, Vectors>([&](int token, int vector)
                                        PARLOUR_ALWAYS { pairs[token][vector] = (HalfWords)start(token, chain); });
        add_steps<steps>(blocks, slice, inputs, chain * steps, pairs,
                         [](HalfWords sum, Words weights, Words input)
                             PARLOUR_ALWAYS { return sum + multiply_bytes(weights, input); });
        each_place<Tokens, Vectors>([&](int token, int vector) PARLOUR_ALWAYS {
            Words& total = totals[token][vector];
            const Words multiplier = splat(inputs[token].multipliers[chain]);
            total = dot_shorts(chain_in_group == 0 ? Words{} : total, (Words)pairs[token][vector], multiplier);
            pin(total);
        });
    });
#else
    each_place<Tokens, Vectors>([&](int token, int vector)
                                    PARLOUR_ALWAYS { totals[token][vector] = start(token, group); });
    add_steps<Code::group_steps>(blocks, slice, inputs, group * Code::group_steps, totals,
                                 [](Words sum, Words weights, Words input)
                                     PARLOUR_ALWAYS { return dot_bytes(sum, weights, input); });
#endif
}

template <int Vectors, int Tokens>
constexpr bool sums_fit_in_registers = 2 * (Tokens + 1) * Vectors + 2 <= registers;

// Adds one slice to `sums`, which are [Tokens][Vectors].
template <class Format, int Vectors, int Tokens>
PARLOUR_INLINE void add_slice(const Format* blocks, int slice, const InputSlice<typename Format::Code>* inputs,
                              Floats* sums) {
    using Code = typename Format::Code;
    unroll<Code::groups>([&](auto group) PARLOUR_ALWAYS {
        Words totals[Tokens][Vectors];
        sum_group(blocks, slice, inputs, group, totals);
        Floats results[Tokens][Vectors];
        each_place<Tokens, Vectors>([&](int token, int vector) PARLOUR_ALWAYS {
            results[token][vector] = to_floats(totals[token][vector]);
#if !PARLOUR_NARROW_SUMS
            results[token][vector] *= inputs[token].scale;
#endif
            pin(results[token][vector]);
        });
        Floats factors[Vectors];
        const int block_group = slice * Code::groups + group;
        unroll<Vectors>([&](auto vector) PARLOUR_ALWAYS { factors[vector] = blocks[vector].scale(block_group); });
        each_place<Tokens, Vectors>([&](int token, int vector) PARLOUR_ALWAYS {
            results[token][vector] = fma(results[token][vector], factors[vector], sums[token * Vectors + vector]);
            pin(results[token][vector]);
        });
        if constexpr (Code::has_offsets) {
            unroll<Vectors>([&](auto vector) PARLOUR_ALWAYS { factors[vector] = blocks[vector].offset(block_group); });
            each_place<Tokens, Vectors>([&](int token, int vector) PARLOUR_ALWAYS {
                const Floats input_sum = (Floats)splat(inputs[token].terms[group]);
                results[token][vector] = fma(input_sum, factors[vector], results[token][vector]);
                pin(results[token][vector]);
            });
        }
        each_place<Tokens, Vectors>([&](int token, int vector)
                                        PARLOUR_ALWAYS { sums[token * Vectors + vector] = results[token][vector]; });
        if constexpr (!sums_fit_in_registers<Vectors, Tokens>) {
            asm volatile("" ::: "memory");  // or the compiler keeps a second copy of the sums, and spills it
        }
    });
}

constexpr size_t prefetch_distance = 2048;

// A few tokens times one vector of rows, unpacked in registers. Memory sets its speed.
template <class Format, int Tokens>
void multiply_packed(const uint8_t* packed, int blocks, const InputSlice<typename Format::Code>* inputs, Floats* sums) {
    constexpr size_t slice_bytes = packed_block_bytes<Format> * slice_values / Format::values;
    const uint8_t* ahead = packed + prefetch_distance;
    Floats local[Tokens] = {};
    for_each_slice<Format>(packed, blocks, [&](const Format& block, int slice) PARLOUR_ALWAYS {
        unroll<(slice_bytes + cache_line - 1) / cache_line>(
            [&](auto line) PARLOUR_ALWAYS { __builtin_prefetch(ahead + line * cache_line); });
        add_slice<Format, 1, Tokens>(&block, slice, inputs, local);
        ahead += slice_bytes;
        inputs += Tokens;
    });
    unroll<Tokens>([&](auto token) PARLOUR_ALWAYS { sums[token * tile_vectors] = local[token]; });
}

// Where a tile's weights are, and what to fetch meanwhile for the next ones.
struct TileWeights {
    const uint8_t* start;
    size_t vector_stride;
    int slices;
    const uint8_t* ahead;
    size_t ahead_step;
};

// A full tile on weights that are unpacked, or are floats. Arithmetic sets its speed.
template <class Format, int Tokens>
void multiply_tile(const TileWeights& weights, const InputSlice<typename Format::Code>* inputs, Floats* sums) {
    const size_t vector_stride = weights.vector_stride;
    const size_t ahead_step = weights.ahead_step;
    const uint8_t* ahead = weights.ahead;
    const uint8_t* end = weights.start + weights.slices * packed_block_bytes<Format>;
    const auto sweep = [&](Floats* target) PARLOUR_ALWAYS {
        for (const uint8_t* packed = weights.start; packed != end; packed += packed_block_bytes<Format>) {
            Format blocks[tile_vectors];
            unroll<tile_vectors>([&](auto vector)
                                     PARLOUR_ALWAYS { blocks[vector].packed = packed + vector * vector_stride; });
            __builtin_prefetch(ahead, 0, 2);
            for (size_t offset = cache_line; !is_floating<Format> && offset < ahead_step; offset += cache_line) {
                __builtin_prefetch(ahead + offset, 0, 2);
            }
            if constexpr (is_floating<Format>) {
                unroll<Tokens * tile_vectors>([&](auto index) PARLOUR_ALWAYS {
                    const Floats input = splat(inputs[index / tile_vectors].value);
                    target[index] = fma(blocks[index % tile_vectors].weights(), input, target[index]);
                });
            } else {
                add_slice<Format, tile_vectors, Tokens>(blocks, 0, inputs, target);
            }
            ahead += ahead_step;
            inputs += Tokens;
        }
    };
    if constexpr (is_floating<Format> || sums_fit_in_registers<tile_vectors, Tokens>) {
        Floats local[Tokens * tile_vectors];
        unroll<Tokens * tile_vectors>([&](auto index) PARLOUR_ALWAYS { local[index] = sums[index]; });
        sweep(local);
        unroll<Tokens * tile_vectors>([&](auto index) PARLOUR_ALWAYS { sums[index] = local[index]; });
    } else {
        sweep(sums);
    }
}

}  // namespace parlour::cpu::PARLOUR_ISA
