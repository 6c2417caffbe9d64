// Loads a lane's part of a chunk of weights and dequantizes it to fp16 in registers, for any format.
#pragma once

#include "cuda/kernels/arithmetic.h"

namespace parlour::cuda {

// What is read only once is evicted from the caches first.
template <bool IsReadOnce, class Item>
PARLOUR_DEVICE Item load_item(const uint8_t* start, int index) {
    const Item* pointer = reinterpret_cast<const Item*>(start) + index;
    return IsReadOnce ? __ldcs(pointer) : __ldg(pointer);
}

// Words that are stored as [Bytes / 16][lane][4], or as [lane][Bytes] if there are fewer than four.
template <int Bytes, bool IsReadOnce>
PARLOUR_DEVICE void load_words(const uint8_t* start, int lane, uint32_t* words) {
    if constexpr (Bytes == 2) {
        words[0] = load_item<IsReadOnce, uint16_t>(start, lane);
    } else if constexpr (Bytes == 4) {
        words[0] = load_item<IsReadOnce, uint32_t>(start, lane);
    } else if constexpr (Bytes == 8) {
        const uint2 loaded = load_item<IsReadOnce, uint2>(start, lane);
        words[0] = loaded.x;
        words[1] = loaded.y;
    } else {
#pragma unroll
        for (int word = 0; word < Bytes / 4; word += 4) {
            const uint4 loaded = load_item<IsReadOnce, uint4>(start, word / 4 * warp_lanes + lane);
            words[word] = loaded.x;
            words[word + 1] = loaded.y;
            words[word + 2] = loaded.z;
            words[word + 3] = loaded.w;
        }
    }
}

// The codebook's entries for four 4-bit codes, plus 128.
template <Codebook Kind>
PARLOUR_DEVICE uint32_t look_up_codes(uint32_t codes) {
    constexpr bool is_fp4 = Kind == Codebook::fp4;
    const uint32_t indices = codes & 0x7777;
    const uint32_t lower = __byte_perm(is_fp4 ? 0x83828180 : 0x3f2d1801, is_fp4 ? 0x8c888684 : 0x766a5d4f, indices);
    const uint32_t upper = __byte_perm(is_fp4 ? 0x7d7e7f80 : 0xa6998d81, is_fp4 ? 0x74787a7c : 0xf1d9c5b5, indices);
    return __byte_perm(lower, upper, 0x3210 | (codes >> 1 & 0x4444));
}

struct ChunkCursor {
    const uint8_t* address;
    bool is_odd;  // the second chunk of its superblock
};

template <QuantFormat Format, bool IsReadOnce>
class Chunk {
  public:
    static constexpr int code_words = 2 * (Format.low_bits + Format.high_bits);
    static constexpr int register_count =
        code_words + ceil_div(Format.lane_scale_bytes(), 4) + Format.has_two_levels * Format.group_terms();

    // Moves `cursor` to the next chunk.
    PARLOUR_DEVICE void load(ChunkCursor& cursor) {
        const uint32_t lane = threadIdx.x % warp_lanes;
        load_words<8 * Format.low_bits, IsReadOnce>(cursor.address, lane, codes_);
        load_words<8 * Format.high_bits, IsReadOnce>(cursor.address + Format.high_bits_offset(), lane,
                                                     codes_ + 2 * Format.low_bits);
        load_words<Format.lane_scale_bytes(), IsReadOnce>(cursor.address + Format.scales_offset(), lane, terms_);
        if constexpr (Format.has_two_levels) {
            const int distance = cursor.is_odd ? -Format.superblock_bytes() : Format.chunk_bytes();
            load_words<4 * Format.group_terms(), false>(cursor.address + distance, lane / 4, superblock_terms_);
            cursor.is_odd = !cursor.is_odd;
        }
        cursor.address += Format.chunk_bytes() + (cursor.is_odd ? Format.superblock_bytes() : 0);
    }

    // The left operands of four MMAs, for the first or the second 16 columns of each lane.
    PARLOUR_DEVICE void dequantize(int half, Fp16x2 (&weights)[4][4]) const {
#pragma unroll
        for (int index = 0; index < 16; ++index) {
            if constexpr (Format.is_float()) {
                weights[index / 4][index % 4] = codes_[16 * half + index];
            } else {
                weights[index / 4][index % 4] = dequantize_pair(16 * half + index);
            }
        }
    }

  private:
    static PARLOUR_DEVICE Fp16x2 get_power_of_two(int exponent) { return replicate_16((15 + exponent) << 10); }

    // The scale (term 0) or the offset (term 1) of a group, for the lane's two rows.
    PARLOUR_DEVICE Fp16x2 get_term(int group, int term) const {
        const int index = group * Format.group_terms() + term;
        if constexpr (Format.has_two_levels) {
            // A byte that is put in the mantissa of a power of two is added to it, which spares a conversion.
            const Fp16x2 power = get_power_of_two(10 - term * offset_byte_bits);
            const Fp16x2 biased = __byte_perm(terms_[index / 2], power, index % 2 ? 0x5352 : 0x5150);
            return multiply_fp16x2(superblock_terms_[term], subtract_fp16x2(biased, power + replicate_16(128)));
        }
        return terms_[index];
    }

    // Two codes, `shift` bits up in their halves of the word.
    PARLOUR_DEVICE uint32_t get_codes(int pair, int shift) const {
        const int position = Format.get_low_position(pair);
        const uint32_t word = codes_[position / 32];
        if constexpr (Format.codebook != Codebook::linear) {
            return __byte_perm(look_up_codes<Format.codebook>(word >> (position & 16)), 0, pair % 2 ? 0x4342 : 0x4140);
        } else if constexpr (Format.low_bits == 8) {
            return __byte_perm(word, 0, pair % 2 ? 0x4341 : 0x4240);
        } else {
            const uint32_t low = word >> (position & 8) & replicate_16(((1 << Format.low_bits) - 1) << shift);
            if constexpr (Format.high_bits > 0) {
                const uint32_t high = codes_[2 * Format.low_bits + Format.get_high_position(pair) / 32];
                const int source = Format.get_high_position(pair) % 32;
                const int target = shift + Format.low_bits;
                return mask_and_or(source > target ? high >> (source - target) : high << (target - source),
                                   replicate_16(((1 << Format.high_bits) - 1) << target), low);
            }
            return low;
        }
    }

    // A masked code is a subnormal fp16 as it stands, so a pair takes one logical instruction and one FMA. The compiler
    // computes each group's scales once.
    PARLOUR_DEVICE Fp16x2 dequantize_pair(int pair) const {
        const int group = pair * Format.lane_groups / lane_columns;
        const int shift = Format.get_low_position(pair) % 8;
        const Fp16x2 scales = get_term(group, 0);
        const Fp16x2 shifted_scales = shift ? multiply_fp16x2(scales, get_power_of_two(-shift)) : scales;
        const Fp16x2 offsets =
            Format.has_offsets ? get_term(group, 1) : multiply_fp16x2(scales, replicate_16(0x8000 | Format.zero_point));
        return fma_fp16x2(get_codes(pair, shift), broadcast_fp16(shifted_scales, pair % 2),
                          broadcast_fp16(offsets, pair % 2));
    }

    uint32_t codes_[code_words];
    uint32_t terms_[2];
    Fp16x2 superblock_terms_[2];
};

template <QuantFormat Format>
struct FormatTag {};

// Calls `function(FormatTag<the format of id>{})`.
template <int First = 0, int End = fp16 + 1, class Function>
PARLOUR_DEVICE void dispatch_format(QuantFormatId id, const Function& function) {
    if constexpr (End - First == 1) {
        function(FormatTag<quant_formats[First]>{});
    } else if (id < (First + End) / 2) {
        dispatch_format<First, (First + End) / 2>(id, function);
    } else {
        dispatch_format<(First + End) / 2, End>(id, function);
    }
}

}  // namespace parlour::cuda
