// Bare loops that show what the machine can do at most: int8 multiplies, and reading memory.
#pragma once

#include "cpu/kernels/vector_math.h"

namespace parlour::cpu::PARLOUR_ISA {

inline double exercise_multipliers(int64_t rounds) {
    constexpr int chains = 12;
    const Words factor = splat(static_cast<uint32_t>(rounds));
    Words sums[chains];
    unroll<chains>([&](auto chain) PARLOUR_ALWAYS { sums[chain] = factor + chain.value; });
    for (int64_t round = 0; round < rounds; ++round) {
        unroll<chains>([&](auto chain) PARLOUR_ALWAYS {
#if PARLOUR_NARROW_SUMS
            sums[chain] = (Words)multiply_bytes(sums[chain], factor);
#else
            sums[chain] = dot_bytes(sums[chain], factor, factor);
#endif
            pin(sums[chain]);
        });
    }
    unroll<chains>([&](auto chain) PARLOUR_ALWAYS { [[maybe_unused]] volatile uint32_t kept = sums[chain][0]; });
    return 2.0 * vector_bytes * chains * static_cast<double>(rounds);
}

inline uint32_t read_memory(const uint8_t* start, size_t bytes) {
    Words sum{};
    for (size_t offset = 0; offset + cache_line <= bytes; offset += cache_line) {
        __builtin_prefetch(start + offset + 2048);
        unroll<cache_line / vector_bytes>(
            [&](auto vector) PARLOUR_ALWAYS { sum += load<Words>(start + offset + vector * vector_bytes); });
    }
    return sum_lanes(sum)[0];
}

}  // namespace parlour::cpu::PARLOUR_ISA
