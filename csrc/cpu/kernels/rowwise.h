// Kernels that work on one row of activations. An output may be one of the inputs.
#pragma once

#include "cpu/kernels/activations.h"

namespace parlour::cpu::PARLOUR_ISA {

template <class Combine>
PARLOUR_INLINE void combine_rows(const float* left, const float* right, int width, float* output, Combine combine) {
    for (int index = 0; index < width; index += lanes) {
        const int rest = width - index;
        store_some(output + index, combine(load_some(left + index, rest), load_some(right + index, rest)), rest);
    }
}

inline void add(const float* left, const float* right, int width, float* output) {
    combine_rows(left, right, width, output, [](Floats first, Floats second) { return first + second; });
}

inline void normalise(const float* input, const float* weight, const float* bias, float epsilon, bool centred,
                      int width, float* output) {
    float mean = 0;
    if (centred) {
        Floats sums{};
        for (int index = 0; index < width; index += lanes) {
            sums += load_some(input + index, width - index);
        }
        mean = sum_lanes(sums)[0] / static_cast<float>(width);
    }
    Floats squares{};
    int index = 0;
    for (; index + lanes <= width; index += lanes) {
        const Floats values = load<Floats>(input + index) - mean;
        squares += values * values;
    }
    if (index < width) {
        const Floats values = load_some(input + index, width - index) - mean;
        squares += lane_numbers() < width - index ? values * values : Floats{};
    }
    const float scale = 1.0f / __builtin_sqrtf(sum_lanes(squares)[0] / static_cast<float>(width) + epsilon);
    combine_rows(input, weight, width, output,
                 [&](Floats values, Floats weights) { return (values - mean) * scale * weights; });
    if (bias) {
        add(output, bias, width, output);
    }
}

inline void activate_row(const float* input, Activation activation, int width, float* output) {
    combine_rows(input, input, width, output, [&](Floats values, Floats) { return activate(activation, values); });
}

inline void multiply(const float* left, const float* right, int width, float* output) {
    combine_rows(left, right, width, output, [](Floats first, Floats second) { return first * second; });
}

inline void add_scaled(const float* input, float factor, int width, float* sums) {
    combine_rows(input, sums, width, sums, [&](Floats values, Floats sum) { return fma(values, splat(factor), sum); });
}

inline void rotate(const float* head, const float* cosines, const float* sines, int width, bool interleaved,
                   float* output) {
    const int span = interleaved ? width : width / 2;
    for (int index = 0; index < span; index += lanes) {
        const int rest = span - index;
        const auto turn = [&](int place, Floats values, Floats partners) PARLOUR_ALWAYS {
            const Floats turned = values * load_some(cosines + place, rest) + partners * load_some(sines + place, rest);
            store_some(output + place, turned, rest);
        };
        const Floats first = load_some(head + index, rest);
        if (interleaved) {
            turn(index, first, swap_lanes<1>(first));
        } else {
            const Floats second = load_some(head + span + index, rest);
            turn(index, first, second);
            turn(span + index, second, first);
        }
    }
}

}  // namespace parlour::cpu::PARLOUR_ISA
