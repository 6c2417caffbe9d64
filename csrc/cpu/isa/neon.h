// Traits for 64-bit Arm with the dot-product extension. portable.h explains the names.
#pragma once

#include <arm_neon.h>

#define PARLOUR_VECTOR_BYTES 16
#include "cpu/isa/vector_types.h"

#define PARLOUR_NARROW_SUMS 0

namespace parlour::cpu::PARLOUR_ISA {

constexpr int registers = 32;
constexpr int tile_vectors = 4;
constexpr int tile_tokens = 3;
constexpr int byte_centre = 0;

template <class Vector>
PARLOUR_INLINE void pin(Vector& vector) {
    asm volatile("" : "+w"(vector));
}

PARLOUR_INLINE Floats fma(Floats left, Floats right, Floats addend) {
    return (Floats)vfmaq_f32((float32x4_t)addend, (float32x4_t)left, (float32x4_t)right);
}

PARLOUR_INLINE Words narrow_to_shorts(Words first, Words second) {
    return (Words)vuzp1q_u16((uint16x8_t)first, (uint16x8_t)second);
}

PARLOUR_INLINE Floats unpack_low_fp16(Words words) {
    return (Floats)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)words)));
}

PARLOUR_INLINE Floats load_fp16(const uint8_t* source) {
    return (Floats)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(source)));
}

PARLOUR_INLINE Words load_fours(const uint8_t* source, size_t) {
    return load<Words>(source);
}

PARLOUR_INLINE Words widen_half_words(const uint8_t* source) {
    return (Words)vmovl_u16(vreinterpret_u16_u8(vld1_u8(source)));
}

PARLOUR_INLINE Words widen_bytes(const uint8_t* source) {
    return Words{source[0], source[1], source[2], source[3]};
}

PARLOUR_INLINE Words widen_signed_bytes_to_shorts(const uint8_t* source) {
    return (Words)vmovl_s8(vreinterpret_s8_u8(vld1_u8(source)));
}

PARLOUR_INLINE Words look_up_bytes(const uint8_t* table, Words indices) {
    return (Words)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

PARLOUR_INLINE Words dot_bytes(Words sums, Words codes, Words inputs) {
    return (Words)vdotq_s32((int32x4_t)sums, (int8x16_t)codes, (int8x16_t)inputs);
}

PARLOUR_INLINE Words dot_shorts(Words sums, Words left, Words right) {
    const int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)left), vget_low_s16((int16x8_t)right));
    const int32x4_t high = vmull_high_s16((int16x8_t)left, (int16x8_t)right);
    return sums + (Words)vpaddq_s32(low, high);
}

}  // namespace parlour::cpu::PARLOUR_ISA
