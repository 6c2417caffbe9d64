// Traits for any CPU: only what the compiler can lower to the target's baseline.
//
// Every traits header defines the same names:
//   registers, tile_vectors, tile_tokens   the register tile of a matrix product
//   narrow_sums      byte products come as 16-bit pair sums (`multiply_bytes`) instead of going into 32-bit sums
//                    (`dot_bytes`)
//   byte_centre      the code that stands for 0 among full-range weights: 128 where the first operand is unsigned
//   dot_shorts       adds each lane's two 16-bit products to a 32-bit sum
//   pin              keeps a sum in its register, so that the compiler does not reorder a tile and spill it
#pragma once

#define PARLOUR_VECTOR_BYTES 16
#include "cpu/isa/vector_types.h"

#define PARLOUR_NARROW_SUMS 1

namespace parlour::cpu::PARLOUR_ISA {

constexpr int registers = 16;
constexpr int tile_vectors = 2;
constexpr int tile_tokens = 3;
constexpr int byte_centre = 128;

template <class Vector>
PARLOUR_INLINE void pin(Vector&) {}

PARLOUR_INLINE Floats fma(Floats left, Floats right, Floats addend) {
    return left * right + addend;
}

// The f16 in the low half of each lane.
PARLOUR_INLINE Floats unpack_low_fp16(Words words) {
    const Words magnitude = (words & 0x7fff) << 13;
    const Words rebased = (Words)((Floats)magnitude * 0x1p112f);
    const Words special = (Words)((Ints)magnitude >= 0x0f800000) & 0x7f800000;
    return (Floats)(rebased | special | (words & 0x8000) << 16);
}

// Four words from each of lanes / 4 places.
PARLOUR_INLINE Words load_fours(const uint8_t* source, size_t) {
    return load<Words>(source);
}

PARLOUR_INLINE Words widen_half_words(const uint8_t* source) {
    typedef uint16_t Narrow __attribute__((vector_size(8)));
    return __builtin_convertvector(load<Narrow>(source), Words);
}

PARLOUR_INLINE Floats load_fp16(const uint8_t* source) {
    return unpack_low_fp16(widen_half_words(source));
}

PARLOUR_INLINE Words widen_bytes(const uint8_t* source) {
    return Words{source[0], source[1], source[2], source[3]};
}

PARLOUR_INLINE Words widen_signed_bytes_to_shorts(const uint8_t* source) {
    typedef int8_t Narrow __attribute__((vector_size(8)));
    return (Words) __builtin_convertvector(load<Narrow>(source), Shorts);
}

// The low halves of two vectors' lanes, in order.
PARLOUR_INLINE Words narrow_to_shorts(Words first, Words second) {
    return (Words)__builtin_shufflevector((Shorts)first, (Shorts)second, 0, 2, 4, 6, 8, 10, 12, 14);
}

PARLOUR_INLINE Words look_up_bytes(const uint8_t* table, Words indices) {
    Bytes bytes = (Bytes)indices;
    for (int index = 0; index < vector_bytes; ++index) {
        bytes[index] = table[bytes[index]];
    }
    return (Words)bytes;
}

PARLOUR_INLINE HalfWords multiply_bytes(Words codes, Words inputs) {
    const HalfWords even = ((HalfWords)codes & 0xff) * (HalfWords)((Shorts)((HalfWords)inputs << 8) >> 8);
    const HalfWords odd = ((HalfWords)codes >> 8) * (HalfWords)((Shorts)inputs >> 8);
    return even + odd;
}

PARLOUR_INLINE Words dot_shorts(Words sums, Words left, Words right) {
#ifdef __SSE2__
    return sums + (Words)__builtin_ia32_pmaddwd128((Shorts)left, (Shorts)right);
#else
    const Ints even = ((Ints)(left << 16) >> 16) * ((Ints)(right << 16) >> 16);
    const Ints odd = ((Ints)left >> 16) * ((Ints)right >> 16);
    return sums + (Words)even + (Words)odd;
#endif
}

}  // namespace parlour::cpu::PARLOUR_ISA
