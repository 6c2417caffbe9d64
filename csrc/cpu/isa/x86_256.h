// What AVX2 and AVX-VNNI share. portable.h explains the names.
#pragma once

#include <immintrin.h>

#define PARLOUR_VECTOR_BYTES 32
#include "cpu/isa/vector_types.h"

namespace parlour::cpu::PARLOUR_ISA {

constexpr int registers = 16;
constexpr int byte_centre = 128;

template <class Vector>
PARLOUR_INLINE void pin(Vector& vector) {
    asm volatile("" : "+x"(vector));
}

PARLOUR_INLINE Floats fma(Floats left, Floats right, Floats addend) {
    return _mm256_fmadd_ps(left, right, addend);
}

// GCC makes a compare and a blend of the general forms when one side is a constant.
PARLOUR_INLINE Floats larger(Floats left, Floats right) {
    return _mm256_max_ps(left, right);
}
PARLOUR_INLINE Floats smaller(Floats left, Floats right) {
    return _mm256_min_ps(left, right);
}

PARLOUR_INLINE Words narrow_to_shorts(Words first, Words second) {
    const __m256i packed = _mm256_packus_epi32((__m256i)(first & 0xffff), (__m256i)(second & 0xffff));
    return (Words)_mm256_permute4x64_epi64(packed, 0xd8);
}

PARLOUR_INLINE Floats unpack_low_fp16(Words words) {
    return _mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)narrow_to_shorts(words, words)));
}

PARLOUR_INLINE Floats load_fp16(const uint8_t* source) {
    return _mm256_cvtph_ps(load<__m128i>(source));
}

PARLOUR_INLINE Words load_fours(const uint8_t* source, size_t stride) {
    return (Words)_mm256_set_m128i(load<__m128i>(source + stride), load<__m128i>(source));
}

PARLOUR_INLINE Words widen_half_words(const uint8_t* source) {
    return (Words)_mm256_cvtepu16_epi32(load<__m128i>(source));
}

PARLOUR_INLINE Words widen_bytes(const uint8_t* source) {
    return (Words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(source)));
}

PARLOUR_INLINE Words widen_signed_bytes_to_shorts(const uint8_t* source) {
    return (Words)_mm256_cvtepi8_epi16(load<__m128i>(source));
}

PARLOUR_INLINE Words look_up_bytes(const uint8_t* table, Words indices) {
    return (Words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), (__m256i)indices);
}

}  // namespace parlour::cpu::PARLOUR_ISA
