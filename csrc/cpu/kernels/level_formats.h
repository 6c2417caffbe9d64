// The unpackers of the weight types whose codes are numbers in a table of sixteen levels.
#pragma once

#include "cpu/kernels/formats.h"
#include "cpu/recodings.h"

namespace parlour::cpu::PARLOUR_ISA {

// Levels as the codes of `Code`, ready to be looked up. Fewer than sixteen repeat.
template <class Code>
struct LevelTable {
    uint8_t codes[16];

    constexpr LevelTable(const int8_t* levels, int count = 16) {
        for (int index = 0; index < 16; ++index) {
            codes[index] = static_cast<uint8_t>(levels[index % count] + Code::centre);
        }
    }
    PARLOUR_INLINE Words operator[](Words numbers) const { return look_up_bytes(codes, numbers); }
};

constexpr int8_t nonlinear_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

struct IQ4_NL : HalfScaled<20, 4> {
    using Code = FullRange<>;
    static constexpr LevelTable<Code> levels{nonlinear_levels};

    PARLOUR_INLINE Words codes(int, int step) const { return levels[nibbles(0, step)]; }
};

struct IQ4_XS : Block<23, 256, 0, 34> {
    using Code = IQ4_NL::Code;
    Floats scale_unit = unpack_low_fp16(word(0));

    PARLOUR_INLINE Words codes(int slice, int step) const { return IQ4_NL::levels[nibbles(2 + 4 * slice, step)]; }
    PARLOUR_INLINE Floats scale(int group) const {
        const Words low = word(1) >> 4 * group & 15;
        const Words high = word(0) >> (16 + 2 * group) & 3;
        return scale_unit * to_floats((low | high << 4) - 32);
    }
};

struct MXFP4 : Block<39, 32, 1, 4> {
    using Code = Centred<31, 16>;
    static constexpr LevelTable<Code> levels{four_bit_floats};

    PARLOUR_INLINE Words codes(int, int step) const { return levels[nibbles(0, step)]; }
    // 2^(exponent - 128). The two smallest are subnormal, and too small to matter: they read as 0.
    PARLOUR_INLINE Floats scale(int) const { return (Floats)(larger((Ints)widen_bytes(odd()) - 1, Ints{}) << 23); }
};

// Four groups of 16, each with an unsigned E4M3 scale whose NaN reads as 0.
struct NVFP4 : Block<40, 64, 0, 9> {
    using Code = Centred<63, 32, 16>;
    static constexpr LevelTable<Code> levels{four_bit_floats};

    PARLOUR_INLINE Words codes(int slice, int step) const {
        return levels[word(1 + 4 * slice + step / 4 * 2 + step % 2) >> 4 * (step / 2 % 2) & each_byte(15)];
    }
    PARLOUR_INLINE Floats scale(int group) const {
        const Words bits = byte(0, group) & 255;
        return unpack_low_fp16((bits & 0x7f) << 7 & (Words)(bits != 0x7f)) * 128;
    }
};

template <const Recoding& Target, class TargetCode>
struct Recoded : Block<Target.type, recoded_values, 0, recoded_head_words + 8 * Target.bits> {
    using Code = TargetCode;
    static constexpr LevelTable<Code> levels{Target.levels, 1 << Target.bits};

    PARLOUR_INLINE Words codes(int slice, int step) const {
        const Words numbers = level_numbers(Target.bits, step / 2, [&](int index) PARLOUR_ALWAYS {
            return this->word(recoded_head_words + slice * Target.bits + index);
        });
        return levels[numbers >> 4 * (step % 2) & each_byte(15)];
    }
    PARLOUR_INLINE Floats scale(int group) const {
        const int nibble = group * 2 / Code::groups;
        return (Floats)this->word(0) * to_floats(2 * (this->word(1 + nibble / 8) >> 4 * (nibble % 8) & 15) + 1);
    }
};

using RecodedIQ1 = Recoded<iq1_recoding, Centred<63, 32, 16>>;
using RecodedIQ2 = Recoded<iq2_recoding, FullRange<16>>;
using RecodedIQ3_XXS = Recoded<iq3_xxs_recoding, FullRange<>>;
using RecodedIQ3_S = Recoded<iq3_s_recoding, Centred<31, 16>>;

}  // namespace parlour::cpu::PARLOUR_ISA
