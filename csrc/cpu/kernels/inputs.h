// Quantises a token's activations to bytes, in the form that a weight coding multiplies fastest.
//
// With 32-bit byte dot products, each slice has a float scale. With 16-bit pair sums (AVX2) the speed lies in
// adding several products before widening them, and the widening instruction multiplies by a 16-bit factor for
// free. So each 16-bit sum gets a scale of its own, as an integer multiple of the token's unit, chosen large
// enough that the sum cannot overflow whatever the weights are.
#pragma once

#include "cpu/kernels/formats.h"

namespace parlour::cpu::PARLOUR_ISA {

constexpr int slice_vectors = slice_values / lanes;

// What a group's offset is multiplied by.
PARLOUR_INLINE uint32_t sum_as_float(Words sums, float scale) {
    return __builtin_bit_cast(uint32_t, to_floats(sum_lanes(sums))[0] * scale);
}

PARLOUR_INLINE void store_codes(const Words (&codes)[slice_vectors], int8_t* target) {
    unroll<slice_vectors / 2>([&](auto pair) PARLOUR_ALWAYS {
        store(target + 2 * lanes * pair, narrow_to_bytes(codes[2 * pair], codes[2 * pair + 1]));
    });
}

#if PARLOUR_NARROW_SUMS

template <class Code>
struct InputSlice {
    static constexpr bool is_full_range = Code::largest_code > 127;
    static constexpr int chain_steps = is_full_range ? 4 : Code::group_steps;  // added in 16 bits
    static constexpr int chains = slice_steps / chain_steps;
    // A 16-bit sum takes 2 * chain_steps inputs. With centred codes it starts from minus the centre's share and may
    // wrap on the way, so all their magnitudes may add up to this before rounding. With others, those of one sign may.
    static constexpr int headroom = 32767 / (Code::has_offsets ? Code::largest_code : Code::centre) - chain_steps;
    static constexpr bool can_overflow = headroom < 2 * chain_steps * 127;
    static constexpr int largest_multiplier = 16380;  // keeps a group's sum within 32 bits

    int8_t codes[slice_values];
    uint32_t multipliers[chains];  // for the first and for the last two bytes of each step
    uint32_t terms[chains];        // centred: where those two sums start; with offsets: the inputs' sum, a float

    static float unit(const float* input, int columns) {
        constexpr float worst_step = larger(1.0f / 127, 2.0f * chain_steps / headroom);
        return largest_magnitude(input, columns) * (worst_step / largest_multiplier);
    }

    // Combines the lanes that feed the same 16-bit sum.
    template <class Vector, class Combine>
    static PARLOUR_INLINE Vector across_sum(Vector values, Combine combine) {
        if constexpr (lanes == 8) {
            values = combine(values, swap_lanes<4>(values));
        }
        return combine(values, swap_lanes<1>(values));
    }
    static constexpr auto add = [](auto left, auto right) PARLOUR_ALWAYS { return left + right; };

    static PARLOUR_INLINE uint32_t replicate_16(Words values) {
        return ((values & 0xffff) | swap_lanes<2>(values) << 16)[0];
    }

    // The smallest scale that the inputs of each 16-bit sum allow.
    template <int Count>
    static PARLOUR_INLINE Floats finest_scale(const Floats (&values)[Count]) {
        Floats largest = magnitude(values[0]);
        Floats length = largest;
        Floats sum = values[0];
        unroll<Count>([&](auto index) PARLOUR_ALWAYS {
            if (index > 0) {
                largest = larger(largest, magnitude(values[index]));
                length += magnitude(values[index]);
                sum += values[index];
            }
            if (is_full_range) {  // the multiply saturates unless two neighbours together stay within a byte
                largest = larger(largest, magnitude(values[index] + swap_lanes<1>(values[index])));
            }
        });
        const auto keep_larger = [](Floats left, Floats right) PARLOUR_ALWAYS { return larger(left, right); };
        const Floats by_range = across_sum(largest, keep_larger) * (1.0f / 127);
        length = across_sum(length, add);
        const Floats load = Code::has_offsets ? (length + magnitude(across_sum(sum, add))) * 0.5f : length;
        return can_overflow ? larger(by_range, load * (1.0f / headroom)) : by_range;
    }

    PARLOUR_INLINE void fill(const float* input, float inverse_unit) {
        constexpr int chain_vectors = 4 * chain_steps / lanes;
        Words rounded[slice_vectors];
        unroll<chains>([&](auto chain) PARLOUR_ALWAYS {
            Floats values[chain_vectors];
            unroll<chain_vectors>([&](auto index) PARLOUR_ALWAYS {
                values[index] = load<Floats>(input + (chain * chain_vectors + index) * lanes) * inverse_unit;
            });
            const Floats multiplier = finest_scale(values) + 0.501f + rounder;  // rounded up, in the low bits
            const Floats inverse = 1.0f / (multiplier - rounder);
            Words sums{};  // right in their low halves
            unroll<chain_vectors>([&](auto index) PARLOUR_ALWAYS {
                sums += rounded[chain * chain_vectors + index] = (Words)fma(values[index], inverse, splat(rounder));
            });
            multipliers[chain] = replicate_16((Words)multiplier);
            terms[chain] = Code::has_offsets ? sum_as_float(dot_shorts(Words{}, sums, (Words)multiplier & 0xffff), 1.0f)
                                             : replicate_16(0u - across_sum(sums, add) * Code::centre);
        });
        store_codes(rounded, codes);
    }
};

#else

template <class Code>
struct InputSlice {
    int8_t codes[slice_values];
    float scale;
    uint32_t terms[Code::groups];  // centred: where the sum starts; with offsets: the inputs' sum, a float

    static float unit(const float* input, int columns) { return largest_magnitude(input, columns); }

    PARLOUR_INLINE void fill(const float* input, float inverse_unit) {
        Floats values[slice_vectors];
        Floats largest = splat(1e-12f);
        unroll<slice_vectors>([&](auto index) PARLOUR_ALWAYS {
            values[index] = load<Floats>(input + index * lanes) * inverse_unit;
            largest = larger(largest, magnitude(values[index]));
        });
        const Floats step = largest_lane(largest) * (1.0f / 127);
        const Floats inverse = 1.0f / step;
        scale = step[0];
        Words rounded[slice_vectors];
        Words sums[Code::groups] = {};
        unroll<slice_vectors>([&](auto index) PARLOUR_ALWAYS {
            rounded[index] = (Words)fma(values[index], inverse, splat(rounder)) - (Words)splat(rounder);
            sums[index * Code::groups / slice_vectors] += rounded[index];
        });
        store_codes(rounded, codes);
        unroll<Code::groups>([&](auto group) PARLOUR_ALWAYS {
            terms[group] =
                Code::has_offsets ? sum_as_float(sums[group], scale) : 0u - sum_lanes(sums[group])[0] * Code::centre;
        });
    }
};

#endif

template <>
struct InputSlice<Floating> {
    float value;

    static float unit(const float*, int) { return 1.0f; }
    PARLOUR_INLINE void fill(const float* input, float) { value = *input; }
};

template <class Code>
constexpr int input_slice_values = slice_values;

template <>
inline constexpr int input_slice_values<Floating> = 1;

// Tokens go through a panel in tiles of this many. A tile's inputs are stored slice by slice, so that it reads
// them as one stream.
template <class Code>
constexpr int tokens_in_tile = tile_tokens;

template <>
inline constexpr int tokens_in_tile<Floating> = smaller(8, (registers - tile_vectors - 1) / tile_vectors);

template <class Code>
float prepare_input(const float* input, int columns, int token, int tokens, uint8_t* prepared) {
    using Slice = InputSlice<Code>;
    const int slices = columns / input_slice_values<Code>;
    constexpr int tile = tokens_in_tile<Code>;
    const int first = token - token % tile;
    const int width = smaller(tile, tokens - first);
    Slice* target = reinterpret_cast<Slice*>(prepared) + size_t(first) * slices + (token - first);
    const float unit = Slice::unit(input, columns);
    const float inverse_unit = 1.0f / unit;
    for (int slice = 0; slice < slices; ++slice) {
        target[slice * width].fill(input + slice * input_slice_values<Code>, inverse_unit);
    }
    return unit;
}

}  // namespace parlour::cpu::PARLOUR_ISA
