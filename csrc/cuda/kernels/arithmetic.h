// What the kernels share: reductions in a fixed order, activations and rotation.
#pragma once

#include <math.h>

#include "cuda/builtins.h"
#include "cuda/kernel_params.h"

namespace parlour::cuda {

constexpr uint32_t full_warp_mask = 0xffffffff;
constexpr float log2_e = 1.44269504f;

PARLOUR_DEVICE int thread_index() {
    return threadIdx.x;
}
PARLOUR_DEVICE int lane_index() {
    return threadIdx.x % warp_lanes;
}
PARLOUR_DEVICE int warp_index() {
    return threadIdx.x / warp_lanes;
}
PARLOUR_DEVICE int grid_column() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

constexpr uint32_t replicate_16(uint32_t bits) {
    return bits * 0x10001;
}

// Neighbouring items, which one instruction loads or stores.
template <class Item, int Count>
struct alignas(sizeof(Item) * Count) Vector {
    Item at[Count];
};

struct Sum {
    PARLOUR_DEVICE float operator()(float left, float right) const { return left + right; }
};

struct Maximum {
    PARLOUR_DEVICE float operator()(float left, float right) const { return fmaxf(left, right); }
};

// Compares the bits, so that a NaN wins.
struct MaxMagnitude {
    PARLOUR_DEVICE float operator()(float left, float right) const {
        return __int_as_float(max(__float_as_int(left) & 0x7fffffff, __float_as_int(right) & 0x7fffffff));
    }
};

// Over each group of that many neighbouring lanes.
template <int Lanes = warp_lanes, class Combine>
PARLOUR_DEVICE float reduce_lanes(float value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2) {
        value = combine(value, __shfl_xor_sync(full_warp_mask, value, distance));
    }
    return value;
}

PARLOUR_DEVICE float get_norm_scale(float sum_of_squares, const NormParams& norm) {
    return rsqrtf(__fdividef(sum_of_squares, static_cast<float>(norm.size)) + norm.epsilon);
}

// A power of two. Divided by it, values up to `largest` stay below 2^14, well within the range of fp16.
PARLOUR_DEVICE float get_fp16_scale(float largest) {
    return __int_as_float(max((__float_as_int(largest) >> 23) - 13, 1) << 23);
}

PARLOUR_DEVICE float invert_power_of_two(float power) {
    return __int_as_float((254 << 23) - __float_as_int(power));
}

// What rounding two floats to fp16 left out.
PARLOUR_DEVICE Fp16x2 pack_remainders(float low, float high, Fp16x2 rounded) {
    return pack_fp16x2(low - unpack_low_fp16(rounded), high - unpack_low_fp16(rounded >> 16));
}

PARLOUR_DEVICE float multiply_by_sigmoid(float value, float argument) {
    return __fdividef(value, 1.0f + fast_exp2(fminf(-argument, 80.0f) * log2_e));
}

// Each function propagates a NaN, so that corrupt weights reach the logits.
template <int Count>
PARLOUR_DEVICE void activate(Activation activation, float (&values)[Count]) {
    const float parameter = activation.parameter;
    const auto apply = [&](auto function) {
#pragma unroll
        for (int index = 0; index < Count; ++index) {
            values[index] = function(values[index]);
        }
    };
    const auto get_nan = [](float value) { return value - value; };  // 0 for a finite value
    const float clamp_offset = activation.curve == Curve::clamp ? 0 : 1;
    switch (activation.curve) {
        case Curve::identity:
            return;
        case Curve::scale:
            return apply([&](float x) { return x * parameter; });
        case Curve::clamp:
        case Curve::clamp_plus_one:
            return apply([&](float x) { return fminf(fmaxf(x, -parameter), parameter) + get_nan(x) + clamp_offset; });
        case Curve::soft_cap:
            return apply([&](float x) { return parameter * tanhf(x / parameter) + get_nan(x); });
        case Curve::silu:
            return apply([](float x) { return multiply_by_sigmoid(x, x); });
        case Curve::gelu:
            return apply([](float x) { return 0.5f * x * erfcf(-0.707106781f * x); });
        case Curve::gelu_tanh:
            return apply([](float x) { return multiply_by_sigmoid(x, x * fmaf(x * x, 0.0713548163f, 1.5957691216f)); });
        case Curve::relu:
            return apply([](float x) { return x < 0 ? 0 : x; });
        case Curve::sigmoid:
            return apply([&](float x) { return multiply_by_sigmoid(1.0f + get_nan(x), x); });
        case Curve::capped_swish:
            return apply([&](float x) {
                const float capped = x > parameter ? parameter : x;
                return multiply_by_sigmoid(capped, 1.702f * capped);
            });
    }
}

PARLOUR_DEVICE float activate(Activation activation, float value) {
    float values[] = {value};
    activate(activation, values);
    return values[0];
}

// The cosine and sine of a pair's angle at a position.
PARLOUR_DEVICE float2 get_rotation(const RopeParams& rope, int position, int pair) {
    // Only the removal of whole turns needs doubles, which most cards are slow at.
    const double turns = static_cast<double>(rope.frequencies[pair]) * position * 0.15915494309189535;
    float2 rotation;
    sincospif(2 * static_cast<float>(turns - rint(turns)), &rotation.y, &rotation.x);
    return rotation;
}

PARLOUR_DEVICE int get_rope_pair(const RopeParams& rope, int dimension) {
    return rope.interleaved ? dimension / 2 : dimension < rope.pairs ? dimension : dimension - rope.pairs;
}

// One of the first `2 * rope.pairs` dimensions of a head, after its pair's rotation.
PARLOUR_DEVICE float rotate_dimension(const float* head, const RopeParams& rope, float2 rotation, int dimension) {
    const bool is_real = rope.interleaved ? dimension % 2 == 0 : dimension < rope.pairs;
    const int distance = rope.interleaved ? 1 : rope.pairs;
    const float partner = is_real ? -head[dimension + distance] : head[dimension - distance];
    return head[dimension] * rope.amplitude * rotation.x + partner * rope.amplitude * rotation.y;
}

}  // namespace parlour::cuda
