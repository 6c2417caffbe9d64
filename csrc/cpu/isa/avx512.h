// Traits for AVX-512 with VNNI. portable.h explains the names.
#pragma once

#include <immintrin.h>

#define PARLOUR_VECTOR_BYTES 64
#include "cpu/isa/vector_types.h"

#define PARLOUR_NARROW_SUMS 0

namespace parlour::cpu::PARLOUR_ISA {

constexpr int registers = 32;
constexpr int tile_vectors = 2;
constexpr int tile_tokens = 6;
constexpr int byte_centre = 128;

template <class Vector>
PARLOUR_INLINE void pin([[maybe_unused]] Vector& vector) {
#ifdef __AVX512F__  // tests also compile this header without the registers
    asm volatile("" : "+v"(vector));
#endif
}

PARLOUR_INLINE Floats fma(Floats left, Floats right, Floats addend) {
    return _mm512_fmadd_ps(left, right, addend);
}

PARLOUR_INLINE Words narrow_to_shorts(Words first, Words second) {
    return (Words)__builtin_shufflevector((Shorts)first, (Shorts)second, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24,
                                          26, 28, 30, 32, 34, 36, 38, 40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60, 62);
}

PARLOUR_INLINE Floats unpack_low_fp16(Words words) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)words));
}

PARLOUR_INLINE Floats load_fp16(const uint8_t* source) {
    return _mm512_cvtph_ps(load<__m256i>(source));
}

PARLOUR_INLINE Words load_fours(const uint8_t* source, size_t stride) {
    const auto two = [&](int first) PARLOUR_ALWAYS {
        return _mm256_set_m128i(load<__m128i>(source + (first + 1) * stride), load<__m128i>(source + first * stride));
    };
    return (Words)__builtin_shufflevector(two(0), two(2), 0, 1, 2, 3, 4, 5, 6, 7);
}

PARLOUR_INLINE Words widen_half_words(const uint8_t* source) {
    return (Words)_mm512_cvtepu16_epi32(load<__m256i>(source));
}

PARLOUR_INLINE Words widen_bytes(const uint8_t* source) {
    return (Words)_mm512_cvtepu8_epi32(load<__m128i>(source));
}

PARLOUR_INLINE Words widen_signed_bytes_to_shorts(const uint8_t* source) {
    return (Words)_mm512_cvtepi8_epi16(load<__m256i>(source));
}

PARLOUR_INLINE Words look_up_bytes(const uint8_t* table, Words indices) {
    return (Words)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), (__m512i)indices);
}

PARLOUR_INLINE Words dot_bytes(Words sums, Words codes, Words inputs) {
    return (Words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, (__m512i)inputs);
}

PARLOUR_INLINE Words dot_shorts(Words sums, Words left, Words right) {
    return (Words)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)left, (__m512i)right);
}

}  // namespace parlour::cpu::PARLOUR_ISA
