// Takes the blocks of each GGUF weight type apart into codes and scales, ready to be laid out for the device.
#pragma once

#include <cstdint>

#include "cuda/quant_formats.h"

namespace parlour::cuda {

// The scales of 16 columns. With two levels, the floats are the superblock's.
struct GroupScales {
    float scale = 0;
    float offset = 0;
    int scale_byte = 0;
    int offset_byte = 0;
};

struct BlockFormat {
    int type;  // as GGUF numbers it
    QuantFormatId id;
    int values;
    int bytes;
    void (*split)(const uint8_t* block, uint16_t* codes, GroupScales* groups);  // null for the float types
};

constexpr int f32_type = 0;
constexpr int f16_type = 1;
constexpr int bf16_type = 30;

// Null for a type that has no kernels of its own.
const BlockFormat* block_format(int type);

}  // namespace parlour::cuda
