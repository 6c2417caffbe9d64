// One unpacker per weight type.
//
// Packing transposes the blocks of `lanes` rows by 32-bit words, so that a lane is a row and a word holds four
// neighbouring codes. An unpacker is then the format's own bit arithmetic, done for all those rows at once.
// A block is read in slices of 32 weights, and a slice in eight steps of four.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector_math.h"

namespace parlour::cpu::PARLOUR_ISA {

constexpr int slice_values = 32;
constexpr int slice_steps = 8;

// weight = scale * (code - centre) + offset, with a scale and an offset per group.
template <int LargestCode, int Centre, int GroupValues, bool HasOffsets>
struct QuantFormat {
    static constexpr int largest_code = LargestCode;
    static constexpr int centre = Centre;
    static constexpr int groups = slice_values / GroupValues;  // in a slice
    static constexpr int group_steps = GroupValues / 4;
    static constexpr bool has_offsets = HasOffsets;
};

template <int LargestCode, int Centre, int GroupValues = 32>
using Centred = QuantFormat<LargestCode, Centre, GroupValues, false>;

template <int LargestCode, int GroupValues = 32>
using WithOffsets = QuantFormat<LargestCode, 0, GroupValues, true>;

template <int GroupValues = 32>
using FullRange = Centred<255, byte_centre, GroupValues>;

constexpr uint32_t each_byte(uint32_t byte) {
    return byte * 0x01010101u;
}

// In the file a block is Head bytes, WordCount words and Tail bytes. Packed, the odd bytes follow the words.
template <int Type, int Values, int Head, int WordCount, int Tail = 0>
struct Block {
    static constexpr int type = Type;
    static constexpr int values = Values;
    static constexpr int head = Head;
    static constexpr int words = WordCount;
    static constexpr int odd_bytes = Head + Tail;
    static constexpr int bytes = 4 * WordCount + odd_bytes;

    const uint8_t* packed;

    // A chance to reorder a word's bits while packing.
    static PARLOUR_INLINE Words arrange(int, Words word) { return word; }

    PARLOUR_INLINE Words word(int index) const { return load<Words>(packed + index * vector_bytes); }
    PARLOUR_INLINE const uint8_t* odd() const { return packed + words * vector_bytes; }
    // Byte `index` counted from word `first`, with its neighbours above it.
    PARLOUR_INLINE Words byte(int first, int index) const { return word(first + (index >> 2)) >> 8 * (index & 3); }
    // Four words whose low nibbles are a slice's first half.
    PARLOUR_INLINE Words nibbles(int first, int step) const {
        return word(first + step % 4) >> 4 * (step / 4) & each_byte(15);
    }
};

// Moves bit `from` of each byte to bit `to`, and clears the rest of a field of `width` bits.
PARLOUR_INLINE Words move_bits(Words bytes, int from, int to, int width) {
    const Words moved = from > to ? bytes >> (from - to) : bytes << (to - from);
    return moved & each_byte(((1u << width) - 1) << to);
}

// Q5_0 and Q5_1 keep weight i's fifth bit at bit i. Step s wants them at bit s of each byte.
PARLOUR_INLINE Words spread_fifth_bits(Words bits) {
    const auto swap = [&](uint32_t mask, int distance) PARLOUR_ALWAYS {
        const Words difference = (bits >> distance ^ bits) & mask;
        bits ^= difference | difference << distance;
    };
    swap(0x22222222, 1);
    swap(0x0a0a0a0a, 3);
    swap(0x00cc00cc, 6);
    swap(0x0000f0f0, 12);
    return bits;
}

template <int Type, int WordCount>
struct HalfScaled : Block<Type, 32, 2, WordCount> {
    PARLOUR_INLINE Floats scale(int) const { return load_fp16(this->odd()); }
};

template <int Type, int WordCount>
struct HalfScaledWithOffset : Block<Type, 32, 0, WordCount> {
    PARLOUR_INLINE Floats scale(int) const { return unpack_low_fp16(this->word(0)); }
    PARLOUR_INLINE Floats offset(int) const { return unpack_low_fp16(this->word(0) >> 16); }
};

struct Q4_0 : HalfScaled<2, 4> {
    using Code = Centred<15, 8>;
    PARLOUR_INLINE Words codes(int, int step) const { return nibbles(0, step); }
};

struct Q4_1 : HalfScaledWithOffset<3, 5> {
    using Code = WithOffsets<15>;
    PARLOUR_INLINE Words codes(int, int step) const { return nibbles(1, step); }
};

struct Q5_0 : HalfScaled<6, 5> {
    using Code = Centred<31, 16>;
    static PARLOUR_INLINE Words arrange(int index, Words word) { return index == 0 ? spread_fifth_bits(word) : word; }
    PARLOUR_INLINE Words codes(int, int step) const { return nibbles(1, step) | move_bits(word(0), step, 4, 1); }
};

struct Q5_1 : HalfScaledWithOffset<7, 6> {
    using Code = WithOffsets<31>;
    static PARLOUR_INLINE Words arrange(int index, Words word) { return index == 1 ? spread_fifth_bits(word) : word; }
    PARLOUR_INLINE Words codes(int, int step) const { return nibbles(2, step) | move_bits(word(1), step, 4, 1); }
};

struct Q8_0 : HalfScaled<8, 8> {
    using Code = FullRange<>;
    static PARLOUR_INLINE Words arrange(int, Words word) { return word ^ each_byte(byte_centre); }
    PARLOUR_INLINE Words codes(int, int step) const { return word(step); }
};

struct Q2_K : Block<10, 256, 0, 21> {
    using Code = WithOffsets<3, 16>;
    Floats scale_unit = unpack_low_fp16(word(20));
    Floats offset_unit = -unpack_low_fp16(word(20) >> 16);

    PARLOUR_INLINE Words codes(int slice, int step) const {
        return move_bits(word(4 + 8 * (slice >> 2) + step), 2 * (slice & 3), 0, 2);
    }
    PARLOUR_INLINE Floats scale(int group) const { return scale_unit * to_floats(byte(0, group) & 15); }
    PARLOUR_INLINE Floats offset(int group) const { return offset_unit * to_floats(byte(0, group) >> 4 & 15); }
};

struct Q3_K : Block<11, 256, 0, 27, 2> {
    using Code = Centred<7, 4, 16>;
    Floats scale_unit = load_fp16(odd());

    PARLOUR_INLINE Words codes(int slice, int step) const {
        const Words low = move_bits(word(8 + 8 * (slice >> 2) + step), 2 * (slice & 3), 0, 2);
        return low | move_bits(word(step), slice, 2, 1);
    }
    PARLOUR_INLINE Floats scale(int group) const {
        const Words low = byte(24, group & 7) >> 4 * (group >> 3) & 15;
        const Words high = byte(26, group & 3) >> 2 * (group >> 2) & 3;
        return scale_unit * to_floats((low | high << 4) - 32);
    }
};

// Q4_K and Q5_K: eight 6-bit scales and eight 6-bit minima in three words, spread here to a byte each.
template <int Type, int WordCount>
struct SixBitScaled : Block<Type, 256, 0, WordCount> {
    Floats scale_unit = unpack_low_fp16(this->word(0));
    Floats offset_unit = -unpack_low_fp16(this->word(0) >> 16);
    Words scales[2] = {this->word(1) & each_byte(63),
                       move_bits(this->word(3), 0, 0, 4) | move_bits(this->word(1), 6, 4, 2)};
    Words minima[2] = {this->word(2) & each_byte(63),
                       move_bits(this->word(3), 4, 0, 4) | move_bits(this->word(2), 6, 4, 2)};

    PARLOUR_INLINE Floats scale(int group) const {
        return scale_unit * to_floats(scales[group >> 2] >> 8 * (group & 3) & 255);
    }
    PARLOUR_INLINE Floats offset(int group) const {
        return offset_unit * to_floats(minima[group >> 2] >> 8 * (group & 3) & 255);
    }
    PARLOUR_INLINE Words low_bits(int slice, int step) const {
        return move_bits(this->word(WordCount - 32 + 8 * (slice >> 1) + step), 4 * (slice & 1), 0, 4);
    }
};

struct Q4_K : SixBitScaled<12, 36> {
    using Code = WithOffsets<15>;
    PARLOUR_INLINE Words codes(int slice, int step) const { return low_bits(slice, step); }
};

struct Q5_K : SixBitScaled<13, 44> {
    using Code = WithOffsets<31>;
    PARLOUR_INLINE Words codes(int slice, int step) const {
        return low_bits(slice, step) | move_bits(word(4 + step), slice, 4, 1);
    }
};

struct Q6_K : Block<14, 256, 0, 52, 2> {
    using Code = Centred<63, 32, 16>;
    Floats scale_unit = load_fp16(odd());

    PARLOUR_INLINE Words codes(int slice, int step) const {
        const Words low = move_bits(word(16 * (slice >> 2) + 8 * (slice & 1) + step), 2 * (slice & 2), 0, 4);
        return low | move_bits(word(32 + 8 * (slice >> 2) + step), 2 * (slice & 3), 4, 2);
    }
    PARLOUR_INLINE Floats scale(int group) const {
        return scale_unit * to_floats((Words)((Ints)(word(48 + (group >> 2)) << (24 - 8 * (group & 3))) >> 24));
    }
};

// Codes that are already a byte each, with float scales: what a prompt's tiles read.
template <class SourceCode>
struct Unpacked : Block<0, 32, 0, slice_steps + SourceCode::groups * (1 + SourceCode::has_offsets)> {
    using Code = SourceCode;
    PARLOUR_INLINE Words codes(int, int step) const { return this->word(step); }
    PARLOUR_INLINE Floats scale(int group) const { return (Floats)this->word(slice_steps + group); }
    PARLOUR_INLINE Floats offset(int group) const { return (Floats)this->word(slice_steps + Code::groups + group); }
};

// The float types have blocks of one weight, and their inputs stay floats.
struct Floating {};

struct F32 : Block<0, 1, 0, 1> {
    using Code = Floating;
    PARLOUR_INLINE Floats weights() const { return (Floats)word(0); }
};

struct F16 : Block<1, 1, 2, 0> {
    using Code = Floating;
    PARLOUR_INLINE Floats weights() const { return load_fp16(odd()); }
};

struct BF16 : Block<30, 1, 2, 0> {
    using Code = Floating;
    PARLOUR_INLINE Floats weights() const { return (Floats)(widen_half_words(odd()) << 16); }
};

template <class Format>
constexpr bool is_floating = Format::values == 1;

template <class Format>
constexpr size_t packed_block_bytes = size_t{Format::bytes} * lanes;

}  // namespace parlour::cpu::PARLOUR_ISA
