// Encodes weights in the GGUF block formats whose scales are found by search.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace parlour::convert {

struct Encoder {
    int type;  // GGUF's id
    size_t block_values;
    size_t block_bytes;
    // Takes finite values. Throws std::overflow_error if a scale does not fit 16 bits.
    void (*encode)(const float* values, size_t blocks, uint8_t* output);
};

std::span<const Encoder> encoders();

}  // namespace parlour::convert
