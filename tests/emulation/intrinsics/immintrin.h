// Stands in for the compiler's header, so that the VNNI kernels run on a CPU without VNNI or AVX-512.
// emulated.cpp has the instructions that such a CPU lacks.
#pragma once
#pragma GCC system_header

#include_next <immintrin.h>

#define _mm256_dpbusd_avx_epi32 emulated::dpbusd
#define _mm256_dpwssd_avx_epi32 emulated::dpwssd
#define _mm512_dpbusd_epi32 emulated::dpbusd
#define _mm512_dpwssd_epi32 emulated::dpwssd
#define _mm512_fmadd_ps emulated::fmadd_ps
#define _mm512_shuffle_epi8 emulated::shuffle_epi8
#define _mm512_broadcast_i32x4 emulated::broadcast_i32x4
#define _mm512_cvtph_ps emulated::cvtph_ps
#define _mm512_cvtepi32_epi16 emulated::cvtepi32_epi16
#define _mm512_cvtepu16_epi32 emulated::cvtepu16_epi32
#define _mm512_cvtepu8_epi32 emulated::cvtepu8_epi32
#define _mm512_cvtepi8_epi16 emulated::cvtepi8_epi16

namespace emulated {

__m256i dpbusd(__m256i sums, __m256i unsigned_bytes, __m256i signed_bytes);
__m256i dpwssd(__m256i sums, __m256i left, __m256i right);
__m512i dpbusd(__m512i sums, __m512i unsigned_bytes, __m512i signed_bytes);
__m512i dpwssd(__m512i sums, __m512i left, __m512i right);
__m512 fmadd_ps(__m512 left, __m512 right, __m512 addend);
__m512i shuffle_epi8(__m512i table, __m512i indices);
__m512i broadcast_i32x4(__m128i quarter);
__m512 cvtph_ps(__m256i halves);
__m256i cvtepi32_epi16(__m512i words);
__m512i cvtepu16_epi32(__m256i half_words);
__m512i cvtepu8_epi32(__m128i bytes);
__m512i cvtepi8_epi16(__m256i bytes);

}  // namespace emulated
