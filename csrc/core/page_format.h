// How one attention head's keys and values lie in a page. It is the same on every instruction set, and saved
// states hold these bytes, so a change here needs a new state format version.
#pragma once

#include <stddef.h>

namespace parlour {

constexpr int page_positions = 64;
constexpr int largest_head_size = 512;
constexpr int strip_columns = 16;  // of a recurrent head, which is stored as [strips][key size][strip_columns]

// The largest magnitudes that are stored. The CPU's 32-bit sums rely on them.
constexpr float key_range = 16383;
constexpr float value_range = 4095;
constexpr float byte_range = 127;

// Keys and values are integers with a float scale per position. A head holds, in order:
//   float key_scales[64], value_exponents[64] (log2 of the scale), value_inverses[64] (1 / scale)
//   keys[padded_size / 2][64][2]       positions run along the lanes
//   values[64 / 2][padded_size][2]   dimensions run along the lanes
struct HeadFormat {
    int size;           // of a head as the model has it
    int padded_size;    // a multiple of 16
    int element_bytes;  // 2 or 1
    size_t keys_offset;
    size_t values_offset;
    size_t bytes;
};

}  // namespace parlour
