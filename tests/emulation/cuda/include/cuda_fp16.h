// Emulates the two conversions that host code takes from CUDA's header.
#pragma once

#include <bit>
#include <cstdint>

struct __half_raw {
    uint16_t x;
};

inline __half_raw __float2half_rn(float value) {
    return {std::bit_cast<uint16_t>(static_cast<_Float16>(value))};
}
inline float __half2float(__half_raw value) {
    return std::bit_cast<_Float16>(value.x);
}
