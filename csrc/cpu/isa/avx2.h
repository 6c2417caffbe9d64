// Traits for AVX2 with FMA and F16C. portable.h explains the names.
#pragma once

#include "cpu/isa/x86_256.h"

#define PARLOUR_NARROW_SUMS 1

namespace parlour::cpu::PARLOUR_ISA {

constexpr int tile_vectors = 2;
constexpr int tile_tokens = 6;

PARLOUR_INLINE HalfWords multiply_bytes(Words codes, Words inputs) {
    return (HalfWords)_mm256_maddubs_epi16((__m256i)codes, (__m256i)inputs);
}

PARLOUR_INLINE Words dot_shorts(Words sums, Words left, Words right) {
    return sums + (Words)_mm256_madd_epi16((__m256i)left, (__m256i)right);
}

}  // namespace parlour::cpu::PARLOUR_ISA
