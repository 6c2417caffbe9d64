// Arithmetic on vectors that needs nothing from an instruction set beyond its traits.
#pragma once

#include PARLOUR_TRAITS

namespace parlour::cpu::PARLOUR_ISA {

constexpr int cache_line = 64;

template <int Value>
struct Constant {
    static constexpr int value = Value;
    constexpr operator int() const { return Value; }
};

// Calls `body` with each Constant below Count.
template <int Count, class Body>
PARLOUR_INLINE void unroll(Body body) {
    if constexpr (Count > 0) {
        unroll<Count - 1>(body);
        body(Constant<Count - 1>{});
    }
}

// Calls `body` with `count`, which lies between 1 and Most, as a Constant.
template <int MaxCount, class Body>
PARLOUR_INLINE void with_constant(int count, Body body) {
    if (count == MaxCount) {
        body(Constant<MaxCount>{});
    } else if constexpr (MaxCount > 1) {
        with_constant<MaxCount - 1>(count, body);
    }
}

template <class Value>
PARLOUR_INLINE constexpr Value larger(Value left, Value right) {
    return left > right ? left : right;
}

template <class Value>
PARLOUR_INLINE constexpr Value smaller(Value left, Value right) {
    return left < right ? left : right;
}

// Replaces each sum with `product(index, sum)`. Where the instruction set multiplies and adds separately, the
// multiplies go first, which keeps its multipliers busier than alternating does.
template <class Sum, int Count, class Product>
PARLOUR_INLINE void add_products(Sum (&sums)[Count], Product product) {
    Sum results[Count];
    unroll<Count>([&](auto index) PARLOUR_ALWAYS {
        results[index] = product(index, PARLOUR_NARROW_SUMS ? Sum{} : sums[index]);
        pin(results[index]);
    });
    unroll<Count>([&](auto index) PARLOUR_ALWAYS {
        sums[index] = PARLOUR_NARROW_SUMS ? sums[index] + results[index] : results[index];
        pin(sums[index]);
    });
}

PARLOUR_INLINE Floats magnitude(Floats values) {
    return (Floats)((Words)values & 0x7fffffff);
}

PARLOUR_INLINE Floats to_floats(Words values) {
    return __builtin_convertvector((Ints)values, Floats);
}

// Adding this leaves a small float's nearest integer in the low bits.
constexpr float rounder = 0x1.8p23f;

template <int... Indices>
struct Lanes {};

template <int Count, int... Indices>
constexpr auto count_lanes() {
    if constexpr (Count == 0) {
        return Lanes<Indices...>{};
    } else {
        return count_lanes<Count - 1, Count - 1, Indices...>();
    }
}

// Lane i takes lane i ^ Distance.
template <int Distance, class Vector>
PARLOUR_INLINE Vector swap_lanes(Vector values) {
    return [&]<int... Lane>(Lanes<Lane...>) PARLOUR_ALWAYS {
        return __builtin_shufflevector(values, values, (Lane ^ Distance)...);
    }(count_lanes<lanes>());
}

PARLOUR_INLINE Ints lane_numbers() {
    return []<int... Lane>(Lanes<Lane...>) { return Ints{Lane...}; }(count_lanes<lanes>());
}

// Within each four lanes, takes turns of Span lanes from the lower or the upper halves of two vectors.
template <int Span, int Half>
PARLOUR_INLINE Words interleave(Words first, Words second) {
    return [&]<int... Lane>(Lanes<Lane...>) PARLOUR_ALWAYS {
        return __builtin_shufflevector(
            first, second,
            (Lane / 4 * 4 + 2 * Half + (Span == 1 ? Lane % 4 / 2 : Lane % 2) + Lane / Span % 2 * lanes)...);
    }(count_lanes<lanes>());
}

// Reads four words of each of `lanes` rows, so that a lane is a row.
PARLOUR_INLINE void load_columns(const uint8_t* source, size_t stride, Words (&columns)[4]) {
    const auto rows = [&](int first) PARLOUR_ALWAYS { return load_fours(source + first * stride, 4 * stride); };
    const Words lower[] = {interleave<1, 0>(rows(0), rows(1)), interleave<1, 0>(rows(2), rows(3))};
    const Words upper[] = {interleave<1, 1>(rows(0), rows(1)), interleave<1, 1>(rows(2), rows(3))};
    columns[0] = interleave<2, 0>(lower[0], lower[1]);
    columns[1] = interleave<2, 1>(lower[0], lower[1]);
    columns[2] = interleave<2, 0>(upper[0], upper[1]);
    columns[3] = interleave<2, 1>(upper[0], upper[1]);
}

// Every lane of the result holds the sum.
template <int Distance = lanes / 2, class Vector>
PARLOUR_INLINE Vector sum_lanes(Vector values) {
    if constexpr (Distance == 0) {
        return values;
    } else {
        return sum_lanes<Distance / 2>(values + swap_lanes<Distance>(values));
    }
}

template <int Distance = lanes / 2, class Vector>
PARLOUR_INLINE Vector largest_lane(Vector values) {
    if constexpr (Distance == 0) {
        return values;
    } else {
        return largest_lane<Distance / 2>(larger(values, swap_lanes<Distance>(values)));
    }
}

// The first `count` floats, then zeros.
PARLOUR_INLINE Floats load_some(const float* source, int count) {
    if (__builtin_expect(count >= lanes, true)) {
        return load<Floats>(source);
    }
    float padded[lanes] = {};
    for (int lane = 0; lane < count; ++lane) {
        padded[lane] = source[lane];
    }
    return load<Floats>(padded);
}

PARLOUR_INLINE void store_some(float* target, Floats values, int count) {
    if (__builtin_expect(count >= lanes, true)) {
        return store(target, values);
    }
    float spilled[lanes];
    store(spilled, values);
    for (int lane = 0; lane < count; ++lane) {
        target[lane] = spilled[lane];
    }
}

typedef int8_t HalfVectorOfBytes __attribute__((vector_size(vector_bytes / 2)));

// The low bytes of two vectors' lanes, in order.
PARLOUR_INLINE HalfVectorOfBytes narrow_to_bytes(Words first, Words second) {
    return __builtin_convertvector((Shorts)narrow_to_shorts(first, second), HalfVectorOfBytes);
}

// Never 0, so it is safe to divide by. Compared as integers, so that a NaN wins and reaches the logits instead
// of vanishing in a quantiser.
inline float largest_magnitude(const float* values, int count) {
    Ints largest = (Ints)splat(1e-25f);
    for (int index = 0; index < count; index += lanes) {
        largest = larger(largest, (Ints)magnitude(load_some(values + index, count - index)));
    }
    return ((Floats)largest_lane(largest))[0];
}

// 2^x for x up to 127. Anything below -125 counts as -125. The polynomials are minimax fits on [-1/2, 1/2], with
// relative errors of 7.5e-5 (Degree 3) and 7.5e-8 (Degree 5).
template <int Degree>
PARLOUR_INLINE Floats exp2(Floats exponent) {
    static_assert(Degree == 3 || Degree == 5);
    constexpr float fits[2][6] = {
        {5.51716688e-2f, 2.42611133e-1f, 6.93260986e-1f, 9.99928073e-1f},
        {1.32764720e-3f, 9.67554150e-3f, 5.55071328e-2f, 2.40221197e-1f, 6.93146967e-1f, 1.00000007f}};
    exponent = larger(splat(-125.0f), exponent);
    const Floats shifted = exponent + rounder;
    const Floats fraction = exponent - (shifted - rounder);
    Floats power = splat(fits[Degree == 5][0]);
    unroll<Degree>([&](auto term) PARLOUR_ALWAYS { power = fma(power, fraction, splat(fits[Degree == 5][term + 1])); });
    return (Floats)((Words)power + ((Words)shifted << 23));
}

}  // namespace parlour::cpu::PARLOUR_ISA
