// The built-ins that one thread computes alone.
#include <cuda_fp16.h>

#include "emulator.h"

const std::array<float, 1 << 16> emulator::half_values = [] {
    std::array<float, 1 << 16> values;
    for (size_t bits = 0; bits < values.size(); ++bits) {
        values[bits] = __half2float({static_cast<uint16_t>(bits)});
    }
    return values;
}();

uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t result = 0;
    for (int index = 0; index < 4; ++index) {
        result |= ((uint64_t{high} << 32 | low) >> 8 * (selectors >> 4 * index & 7) & 255) << 8 * index;
    }
    return result;
}

namespace parlour::cuda {

using emulator::half_of;

Fp16x2 pack_fp16x2(float low, float high) {
    return __float2half_rn(low).x | uint32_t{__float2half_rn(high).x} << 16;
}

float unpack_low_fp16(Fp16x2 both) {
    return half_of(both, 0);
}

Fp16x2 fma_fp16x2(Fp16x2 left, Fp16x2 right, Fp16x2 added) {
    const auto of = [&](int which) { return half_of(left, which) * half_of(right, which) + half_of(added, which); };
    return pack_fp16x2(of(0), of(1));
}

}  // namespace parlour::cuda
