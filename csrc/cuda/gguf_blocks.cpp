#include "cuda/gguf_blocks.h"

#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>

#include "cpu/recodings.h"

namespace parlour::cuda {
namespace {

float half_at(const uint8_t* bytes) {
    __half_raw raw;
    std::memcpy(&raw.x, bytes, sizeof(raw.x));
    return __half2float(raw);
}

// Adds fields of `Bits` bits to the codes, from bit `to` on. Each `Span` bytes reserve the next codes, a field after
// another.
template <int Values, int Span, int Bits>
void add_fields(const uint8_t* __restrict bytes, int to, uint16_t* __restrict codes) {
    for (int run = 0; run < Values / Span; ++run) {
        for (int index = 0; index < Span; ++index) {
            const int field = bytes[run / (8 / Bits) * Span + index] >> run % (8 / Bits) * Bits & ((1 << Bits) - 1);
            codes[run * Span + index] |= field << to;
        }
    }
}

template <bool HasOffset, bool HasFifthBits>
void split_nibbles(const uint8_t* block, uint16_t* codes, GroupScales* groups) {
    groups[0] = groups[1] = {half_at(block), HasOffset ? half_at(block + 2) : 0};
    block += HasOffset ? 4 : 2;
    if (HasFifthBits) {
        add_fields<32, 1, 1>(block, 4, codes);
    }
    add_fields<32, 16, 4>(block + (HasFifthBits ? 4 : 0), 0, codes);
}

void split_q8_0(const uint8_t* block, uint16_t* codes, GroupScales* groups) {
    groups[0] = groups[1] = {half_at(block)};
    std::transform(block + 2, block + 34, codes, [](uint8_t code) { return code ^ 128; });
}

void split_mxfp4(const uint8_t* block, uint16_t* codes, GroupScales* groups) {
    groups[0] = groups[1] = {std::ldexp(1.0f, block[0] - 128)};
    add_fields<32, 16, 4>(block + 1, 0, codes);
}

// Four groups of 16, each with an unsigned E4M3 scale whose NaN reads as 0.
void split_nvfp4(const uint8_t* block, uint16_t* codes, GroupScales* groups) {
    for (int group = 0; group < 4; ++group) {
        const uint8_t half[] = {uint8_t(block[group] << 7), uint8_t((block[group] & 0x7f) >> 1)};
        groups[group] = {block[group] == 0x7f ? 0 : half_at(half) * 128};
    }
    add_fields<64, 8, 4>(block + 4, 0, codes);
    std::transform(codes, codes + 64, codes, [](uint16_t code) { return cpu::four_bit_floats[code] + 128; });
}

void split_q2_k(const uint8_t* block, uint16_t* codes, GroupScales* groups) {
    const float scale = half_at(block + 80);
    const float offset = -half_at(block + 82);
    for (int group = 0; group < 16; ++group) {
        groups[group] = {scale, offset, block[group] & 15, block[group] >> 4};
    }
    add_fields<256, 32, 2>(block + 16, 0, codes);
}

void split_q3_k(const uint8_t* block, uint16_t* codes, GroupScales* groups) {
    uint16_t bytes[16] = {};
    add_fields<16, 8, 4>(block + 96, 0, bytes);
    add_fields<16, 4, 2>(block + 104, 4, bytes);
    std::ranges::transform(bytes, groups,
                           [scale = half_at(block + 108)](int byte) { return GroupScales{scale, 0, byte - 32}; });
    add_fields<256, 32, 2>(block + 32, 0, codes);
    add_fields<256, 32, 1>(block, 2, codes);
}

template <bool HasFifthBits>
void split_six_bit_scaled(const uint8_t* block, uint16_t* codes, GroupScales* groups) {
    const float scale = half_at(block);
    const float offset = -half_at(block + 2);
    for (int slice = 0; slice < 8; ++slice) {
        const uint8_t* bytes = block + 4 + slice % 4;
        const auto field = [&](int kind) {
            return slice < 4 ? bytes[4 * kind] & 63 : (bytes[8] >> 4 * kind & 15) | bytes[4 * kind] >> 6 << 4;
        };
        groups[2 * slice] = groups[2 * slice + 1] = {scale, offset, field(0), field(1)};
    }
    if (HasFifthBits) {
        add_fields<256, 32, 1>(block + 16, 4, codes);
    }
    add_fields<256, 32, 4>(block + (HasFifthBits ? 48 : 16), 0, codes);
}

void split_q6_k(const uint8_t* block, uint16_t* codes, GroupScales* groups) {
    std::transform(block + 192, block + 208, groups,
                   [scale = half_at(block + 208)](int8_t byte) { return GroupScales{scale, 0, byte}; });
    add_fields<256, 64, 4>(block, 0, codes);
    add_fields<256, 32, 2>(block + 128, 4, codes);
}

void split_iq4_xs(const uint8_t* block, uint16_t* codes, GroupScales* groups) {
    uint16_t bytes[8] = {};
    add_fields<8, 1, 4>(block + 4, 0, bytes);
    add_fields<8, 1, 2>(block + 2, 4, bytes);
    const float scale = half_at(block);
    for (int group = 0; group < 16; ++group) {
        groups[group] = {scale, 0, bytes[group / 2] - 32};
    }
    add_fields<256, 16, 4>(block + 8, 0, codes);
}

constexpr BlockFormat formats[] = {
    {f32_type, fp16, 1, 4, nullptr},
    {f16_type, fp16, 1, 2, nullptr},
    {bf16_type, fp16, 1, 2, nullptr},
    {2, q4_0, 32, 18, split_nibbles<false, false>},
    {3, q4_1, 32, 20, split_nibbles<true, false>},
    {6, q5_0, 32, 22, split_nibbles<false, true>},
    {7, q5_1, 32, 24, split_nibbles<true, true>},
    {8, q8_0, 32, 34, split_q8_0},
    {10, q2_k, 256, 84, split_q2_k},
    {11, q3_k, 256, 110, split_q3_k},
    {12, q4_k, 256, 144, split_six_bit_scaled<false>},
    {13, q5_k, 256, 176, split_six_bit_scaled<true>},
    {14, q6_k, 256, 210, split_q6_k},
    {20, iq4_nl, 32, 18, split_nibbles<false, false>},
    {23, iq4_xs, 256, 136, split_iq4_xs},
    {39, mxfp4, 32, 17, split_mxfp4},
    {40, expanded, 64, 36, split_nvfp4},
};

}  // namespace

const BlockFormat* block_format(int type) {
    const auto found = std::ranges::find(formats, type, &BlockFormat::type);
    return found == std::end(formats) ? nullptr : found;
}

}  // namespace parlour::cuda
