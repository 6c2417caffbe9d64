#include "convert/encoders.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "convert/fitting.h"

namespace parlour::convert {
namespace {

constexpr int small_block = 32;
constexpr int super_block = 256;

constexpr Search five_bit_search{-0.6f, 0.4f, 4};
constexpr Search six_bit_search{-3.0f, 0.25f, 17};
constexpr Search offset_search{-1.2f, 0.25f, 11};

// Writes the nearest float16, and returns its value.
float write_half(float value, uint8_t* output) {
    constexpr float smallest_normal = 0x1p-14f;
    constexpr uint32_t exponent_difference = uint32_t{127 - 15} << 23;
    float size = std::fabs(value);
    if (!(size < 65520.0f)) {
        throw std::overflow_error("A scale does not fit 16 bits.");
    }
    uint32_t bits;
    if (size < smallest_normal) {
        size = size + 0.5f - 0.5f;  // floats near 0.5 are 2^-24 apart, as subnormal float16s are
        bits = static_cast<uint32_t>(size * 0x1p24f);
    } else {
        const uint32_t wide = std::bit_cast<uint32_t>(size) - exponent_difference;
        bits = (wide + 0xFFF + (wide >> 13 & 1)) >> 13;
        size = std::bit_cast<float>((bits << 13) + exponent_difference);
    }
    output[0] = static_cast<uint8_t>(bits);
    output[1] = static_cast<uint8_t>(bits >> 8 | std::signbit(value) << 7);
    return std::copysign(size, value);
}

// Byte i gets the low four bits of codes i and i + count.
void write_nibbles(const uint8_t* codes, int count, uint8_t* __restrict output) {
    for (int index = 0; index < count; ++index) {
        output[index] = static_cast<uint8_t>((codes[index] & 15) | codes[count + index] << 4);
    }
}

// Byte i gets the bits above the fourth of codes i, i + 32, i + 64 and so on, until it is full.
void write_high_bits(const uint8_t* codes, int bits, uint8_t* __restrict output) {
    std::memset(output, 0, small_block);
    for (int part = 0; part < 8 / bits; ++part) {
        for (int index = 0; index < small_block; ++index) {
            output[index] |= static_cast<uint8_t>(codes[part * small_block + index] >> 4 << part * bits);
        }
    }
}

// Q5_0 and Q5_1: the step, Q5_1's offset, the 32 fifth bits, then the nibbles.
template <bool has_offset>
void encode_five_bits(const float* values, size_t blocks, uint8_t* output) {
    constexpr int head_bytes = has_offset ? 4 : 2;
    constexpr int block_bytes = head_bytes + 20;
    for (size_t first = 0; first < blocks; first += lane_count) {
        const int lanes = static_cast<int>(std::min<size_t>(lane_count, blocks - first));
        float padded[lane_count * small_block] = {};
        std::copy_n(values + first * small_block, lanes * small_block, padded);
        const Groups<small_block> groups(padded, has_offset ? Range{0, 31} : Range{-16, 15});
        Grid grid = has_offset ? groups.fit_with_offset(offset_search, std::numeric_limits<float>::max())
                               : groups.fit_through_zero(five_bit_search);
        for (int lane = 0; lane < lanes; ++lane) {
            grid.step[lane] = write_half(grid.step[lane], output + lane * block_bytes);
            if (has_offset) {
                grid.offset[lane] = write_half(grid.offset[lane], output + lane * block_bytes + 2);
            }
        }
        uint8_t codes[lane_count * small_block];
        groups.round_to(grid, codes);
        for (int lane = 0; lane < lanes; ++lane, output += block_bytes) {
            for (int byte = 0; byte < 4; ++byte) {
                uint64_t eight;
                std::memcpy(&eight, codes + lane * small_block + byte * 8, sizeof eight);
                // The product gathers one bit of each byte in its top byte.
                output[head_bytes + byte] = (eight >> 4 & 0x0101010101010101) * 0x0102040810204080 >> 56;
            }
            write_nibbles(codes + lane * small_block, small_block / 2, output + head_bytes + 4);
        }
    }
}

// The lane of any of the vectors with the largest magnitude.
template <size_t count>
float extreme_of(const std::array<Lanes, count>& vectors) {
    float extreme = 0;
    for (const Lanes& vector : vectors) {
        for (int lane = 0; lane < lane_count; ++lane) {
            extreme = std::fabs(vector[lane]) > std::fabs(extreme) ? vector[lane] : extreme;
        }
    }
    return extreme;
}

// Writes the unit of which a super-block's scales are multiples. It errs high where float16 is too coarse to reach.
float write_unit(float unit, uint8_t* output) {
    const bool is_coarse = unit != 0 && std::fabs(unit) < 0x1p-18f;
    return write_half(is_coarse ? unit + std::copysign(0x1p-25f, unit) : unit, output);
}

// Q4_K and Q5_K: two units, eight 6-bit multiples of each, Q5_K's fifth bits, then the nibbles.
template <int bits>
void encode_with_minimums(const float* values, uint8_t* output) {
    constexpr Range code_range{0, (1 << bits) - 1};
    constexpr Range multiples{0, 63};
    constexpr int half = super_block / 2;
    const Groups<small_block> halves[2] = {{values, code_range}, {values + half, code_range}};
    std::array<Lanes, 2> steps, minimums;
    for (int part = 0; part < 2; ++part) {
        const Grid grid = halves[part].fit_with_offset(offset_search, 0);
        steps[part] = grid.step;
        minimums[part] = -grid.offset;
    }
    const float step_unit = write_unit(extreme_of(steps) / multiples.highest, output);
    const float minimum_unit = write_unit(extreme_of(minimums) / multiples.highest, output + 2);
    const Lanes per_step = reciprocal(all(step_unit));
    const Lanes per_minimum = reciprocal(all(minimum_unit));

    uint8_t codes[super_block];
    LaneIntegers chosen[2][2];  // [step or minimum][half]
    for (int part = 0; part < 2; ++part) {
        Best best{};
        for (const float step_shift : {0.0f, -1.0f, 1.0f}) {
            for (const float minimum_shift : {0.0f, -1.0f, 1.0f}) {
                const Grid grid{multiples.nearest(steps[part] * per_step + step_shift) * step_unit,
                                multiples.nearest(minimums[part] * per_minimum + minimum_shift) * -minimum_unit};
                best.consider(grid, halves[part].error(grid));
            }
        }
        halves[part].round_to(best.grid, codes + part * half);
        chosen[0][part] = __builtin_convertvector(multiples.nearest(best.grid.step * per_step), LaneIntegers);
        chosen[1][part] = __builtin_convertvector(multiples.nearest(-best.grid.offset * per_minimum), LaneIntegers);
    }
    // The first half's multiples are whole, with the second's top bits above them. The second's nibbles follow.
    for (int lane = 0; lane < lane_count; ++lane) {
        output[4 + lane] = static_cast<uint8_t>(chosen[0][0][lane] | chosen[0][1][lane] >> 4 << 6);
        output[8 + lane] = static_cast<uint8_t>(chosen[1][0][lane] | chosen[1][1][lane] >> 4 << 6);
        output[12 + lane] = static_cast<uint8_t>((chosen[0][1][lane] & 15) | chosen[1][1][lane] << 4);
    }
    output += 16;
    if (bits == 5) {
        write_high_bits(codes, 1, output);
        output += small_block;
    }
    for (int pair = 0; pair < 4; ++pair) {
        write_nibbles(codes + pair * 2 * small_block, small_block, output + pair * small_block);
    }
}

// Q6_K: the nibbles, the upper two bits, sixteen signed 8-bit multiples, then their unit.
void encode_six_bits(const float* values, uint8_t* output) {
    constexpr Range code_range{-32, 31};
    constexpr Range multiples{-128, 127};
    constexpr int quarter = super_block / 4;
    const Groups<16> quarters[4] = {{values, code_range},
                                    {values + quarter, code_range},
                                    {values + 2 * quarter, code_range},
                                    {values + 3 * quarter, code_range}};
    std::array<Lanes, 4> steps;
    for (int part = 0; part < 4; ++part) {
        steps[part] = quarters[part].fit_through_zero(six_bit_search).step;
    }
    const float unit = write_unit(extreme_of(steps) / multiples.lowest, output + 208);
    const Lanes per_unit = reciprocal(all(unit));

    uint8_t codes[super_block];
    for (int part = 0; part < 4; ++part) {
        Best best{};
        for (const float shift : {0.0f, -1.0f, 1.0f}) {
            const Grid grid{multiples.nearest(steps[part] * per_unit + shift) * unit, Lanes{}};
            best.consider(grid, quarters[part].error(grid));
        }
        quarters[part].round_to(best.grid, codes + part * quarter);
        const Lanes chosen = multiples.nearest(best.grid.step * per_unit);
        for (int lane = 0; lane < lane_count; ++lane) {
            output[192 + part * lane_count + lane] = static_cast<uint8_t>(static_cast<int>(chosen[lane]));
        }
    }
    for (int half = 0; half < 2; ++half) {
        write_nibbles(codes + half * 2 * quarter, quarter, output + half * quarter);
        write_high_bits(codes + half * 2 * quarter, 2, output + 128 + half * small_block);
    }
}

template <size_t block_bytes, void (*encode_block)(const float*, uint8_t*)>
constexpr Encoder super_blocks(int type) {
    return {type, super_block, block_bytes, [](const float* values, size_t blocks, uint8_t* output) {
                for (size_t block = 0; block < blocks; ++block) {
                    encode_block(values + block * super_block, output + block * block_bytes);
                }
            }};
}

constexpr Encoder table[] = {
    {6, small_block, 22, encode_five_bits<false>},   // Q5_0
    {7, small_block, 24, encode_five_bits<true>},    // Q5_1
    super_blocks<144, encode_with_minimums<4>>(12),  // Q4_K
    super_blocks<176, encode_with_minimums<5>>(13),  // Q5_K
    super_blocks<210, encode_six_bits>(14),          // Q6_K
};

}  // namespace

std::span<const Encoder> encoders() {
    return table;
}

}  // namespace parlour::convert
