// The missing instructions: from the SIMDe library where it has them, else as AVX2's own on each half.
#include <immintrin.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>

#include <bit>

namespace emulated {
namespace {

struct Halves {
    __m256i low;
    __m256i high;
};

Halves split(__m512i whole) {
    return std::bit_cast<Halves>(whole);
}
__m512i join(__m256i low, __m256i high) {
    return std::bit_cast<__m512i>(Halves{low, high});
}
__m128i low(__m256i whole) {
    return _mm256_castsi256_si128(whole);
}
__m128i high(__m256i whole) {
    return _mm256_extracti128_si256(whole, 1);
}

template <class Operation, class... Whole>
__m512i on_halves(Operation operation, Whole... operands) {
    return join(operation(split(operands).low...), operation(split(operands).high...));
}

}  // namespace

__m256i dpbusd(__m256i sums, __m256i unsigned_bytes, __m256i signed_bytes) {
    return simde_mm256_dpbusd_epi32(sums, unsigned_bytes, signed_bytes);
}

__m256i dpwssd(__m256i sums, __m256i left, __m256i right) {
    return simde_mm256_dpwssd_epi32(sums, left, right);
}

__m512i dpbusd(__m512i sums, __m512i unsigned_bytes, __m512i signed_bytes) {
    return on_halves([](auto... halves) { return dpbusd(halves...); }, sums, unsigned_bytes, signed_bytes);
}

__m512i dpwssd(__m512i sums, __m512i left, __m512i right) {
    return on_halves([](auto... halves) { return dpwssd(halves...); }, sums, left, right);
}

__m512 fmadd_ps(__m512 left, __m512 right, __m512 addend) {
    const auto fused = [](auto... halves) { return (__m256i)_mm256_fmadd_ps((__m256)halves...); };
    return (__m512)on_halves(fused, (__m512i)left, (__m512i)right, (__m512i)addend);
}

__m512i shuffle_epi8(__m512i table, __m512i indices) {
    return on_halves([](auto... halves) { return _mm256_shuffle_epi8(halves...); }, table, indices);
}

__m512i broadcast_i32x4(__m128i quarter) {
    return join(_mm256_broadcastsi128_si256(quarter), _mm256_broadcastsi128_si256(quarter));
}

__m512 cvtph_ps(__m256i halves) {
    return (__m512)join((__m256i)_mm256_cvtph_ps(low(halves)), (__m256i)_mm256_cvtph_ps(high(halves)));
}

__m256i cvtepi32_epi16(__m512i words) {
    return (__m256i) __builtin_convertvector((__v16si)words, __v16hi);
}

__m512i cvtepu16_epi32(__m256i half_words) {
    return join(_mm256_cvtepu16_epi32(low(half_words)), _mm256_cvtepu16_epi32(high(half_words)));
}

__m512i cvtepu8_epi32(__m128i bytes) {
    return join(_mm256_cvtepu8_epi32(bytes), _mm256_cvtepu8_epi32(_mm_srli_si128(bytes, 8)));
}

__m512i cvtepi8_epi16(__m256i bytes) {
    return join(_mm256_cvtepi8_epi16(low(bytes)), _mm256_cvtepi8_epi16(high(bytes)));
}

}  // namespace emulated
