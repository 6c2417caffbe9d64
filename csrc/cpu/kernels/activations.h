// The activation functions, on vectors. Each passes a NaN on, so that damage reaches the logits.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector_math.h"

namespace parlour::cpu::PARLOUR_ISA {

// values / (1 + e^-steepness)
PARLOUR_INLINE Floats times_sigmoid(Floats values, Floats steepness) {
    return values / (1.0f + exp2<5>(smaller(splat(100.0f), steepness * -log2_e)));
}

// Adding `values - values` turns a clamped infinity or a lost NaN back into a NaN.
PARLOUR_INLINE Floats clamp(Floats values, float limit) {
    return larger(splat(-limit), smaller(splat(limit), values)) + (values - values);
}

PARLOUR_INLINE Floats soft_cap(Floats values, float cap) {
    return times_sigmoid(splat(2 * cap), values * (2 / cap)) - cap + (values - values);
}

// The tail of the normal distribution is formula 7.1.26 of Abramowitz and Stegun, which is good to 1e-7.
PARLOUR_INLINE Floats gelu(Floats values) {
    constexpr float halved_terms[] = {-0.7265760135f, 0.7107068705f, -0.142248368f, 0.127414796f};
    const Floats inverse = 1.0f / fma(magnitude(values), splat(0.23164189f), splat(1.0f));
    Floats sum = splat(0.5307027145f);
    unroll<4>([&](auto term) PARLOUR_ALWAYS { sum = fma(sum, inverse, splat(halved_terms[term])); });
    const Floats tail = sum * inverse * exp2<5>(values * values * (-0.5f * log2_e));
    return values * (values < 0 ? tail : 1.0f - tail);
}

PARLOUR_INLINE Floats activate(Activation activation, Floats values) {
    const float parameter = activation.parameter;
    switch (activation.curve) {
        case Curve::identity:
            break;
        case Curve::scale:
            return values * parameter;
        case Curve::clamp:
            return clamp(values, parameter);
        case Curve::soft_cap:
            return soft_cap(values, parameter);
        case Curve::silu:
            return times_sigmoid(values, values);
        case Curve::gelu:
            return gelu(values);
        case Curve::gelu_tanh:
            return times_sigmoid(values, values * fma(values * values, splat(0.0713548163f), splat(1.5957691216f)));
        case Curve::relu:
            return values < 0 ? Floats{} : values;
        case Curve::sigmoid:
            return times_sigmoid(values - values + 1.0f, values);
        case Curve::capped_swish:
            values = values > parameter ? splat(parameter) : values;
            return times_sigmoid(values, values * 1.702f);
        case Curve::clamp_plus_one:
            return clamp(values, parameter) + 1.0f;
    }
    return values;
}

}  // namespace parlour::cpu::PARLOUR_ISA
