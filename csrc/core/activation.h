// A function of one value. Plain data only, since the kernels of every instruction set include it.
#pragma once

#include "core/fields.h"

namespace parlour {

// program/ops.py gives each one's formula.
enum class Curve {
    identity,
    scale,
    clamp,
    soft_cap,
    silu,
    gelu,
    gelu_tanh,
    relu,
    sigmoid,
    capped_swish,
    clamp_plus_one,
};

struct Activation {
    Curve curve;
    float parameter;

    PARLOUR_FIELDS(curve, parameter);
};

}  // namespace parlour
