// Traits for AVX-VNNI. portable.h explains the names.
#pragma once

#include "cpu/isa/x86_256.h"

#define PARLOUR_NARROW_SUMS 0

namespace parlour::cpu::PARLOUR_ISA {

constexpr int tile_vectors = 2;
constexpr int tile_tokens = 5;

PARLOUR_INLINE Words dot_bytes(Words sums, Words codes, Words inputs) {
    return (Words)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, (__m256i)inputs);
}

PARLOUR_INLINE Words dot_shorts(Words sums, Words left, Words right) {
    return (Words)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)left, (__m256i)right);
}

}  // namespace parlour::cpu::PARLOUR_ISA
