// The vector types of GCC and Clang, at the width that the including traits header has chosen.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define PARLOUR_ALWAYS __attribute__((always_inline))
#define PARLOUR_INLINE inline PARLOUR_ALWAYS

namespace parlour::cpu::PARLOUR_ISA {

constexpr int vector_bytes = PARLOUR_VECTOR_BYTES;
constexpr int lanes = vector_bytes / 4;

typedef float Floats __attribute__((vector_size(vector_bytes)));
typedef int32_t Ints __attribute__((vector_size(vector_bytes)));
typedef uint32_t Words __attribute__((vector_size(vector_bytes)));
typedef int16_t Shorts __attribute__((vector_size(vector_bytes)));
typedef uint16_t HalfWords __attribute__((vector_size(vector_bytes)));
typedef uint8_t Bytes __attribute__((vector_size(vector_bytes)));

template <class Value>
PARLOUR_INLINE Value load(const void* source) {
    Value value;
    __builtin_memcpy(&value, source, sizeof value);
    return value;
}

template <class Value>
PARLOUR_INLINE void store(void* target, Value value) {
    __builtin_memcpy(target, &value, sizeof value);
}

PARLOUR_INLINE Floats splat(float value) {
    return value - Floats{};
}
PARLOUR_INLINE Words splat(uint32_t value) {
    return value - Words{};
}

}  // namespace parlour::cpu::PARLOUR_ISA
