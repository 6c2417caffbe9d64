// The layout of weights on the device: still quantized, in the order in which a warp feeds them to the tensor cores.
//
// A tile is 16 rows, and is stored as one chunk for each 128 columns. In a chunk, lane 4g + t has columns 32t to
// 32t + 31 of rows g and g + 8, as 32 pairs of neighbouring columns: pair p is in row g + 8 (p % 2). A chunk holds the
// low bits of all codes, then their high bits, then each lane's group scales. A format with two levels of scales has
// its superblock scales between the two chunks that share them. Each row also has a float scale, in a separate array.
#pragma once

#include <cstddef>

namespace parlour::cuda {

constexpr int warp_lanes = 32;
constexpr int tile_rows = 16;
constexpr int tile_tokens = 8;
constexpr int chunk_columns = 128;
constexpr int lane_columns = 32;

// A code is read as a subnormal fp16, which is the code times 2^-24. The stored scales make up for that.
constexpr int subnormal_bits = 24;
// A superblock's offset is stored times 2^8 and a group's offset byte is read times 2^-8, which keeps both normal.
constexpr int offset_byte_bits = 8;

enum class Codebook { linear, iq4_nl, fp4 };

// weight = row scale * (scale * (codebook(code) - zero_point) + offset). With two levels, a group's scale or offset is
// a byte times the superblock's fp16.
struct QuantFormat {
    int low_bits;
    int high_bits;
    int zero_point;
    int lane_groups;  // with scales of their own, in a lane's 32 columns
    bool has_offsets = false;
    bool has_two_levels = false;
    Codebook codebook = Codebook::linear;

    constexpr bool is_float() const { return lane_groups == 0; }
    constexpr int group_terms() const { return has_offsets ? 2 : 1; }
    // A term is a scale or an offset, and is stored for rows g and g + 8 together.
    constexpr int term_bytes() const { return has_two_levels ? 2 : 4; }
    constexpr int lane_scale_bytes() const { return lane_groups * group_terms() * term_bytes(); }
    constexpr int high_bits_offset() const { return low_bits * 8 * warp_lanes; }
    constexpr int scales_offset() const { return (low_bits + high_bits) * 8 * warp_lanes; }
    constexpr int chunk_bytes() const { return scales_offset() + warp_lanes * lane_scale_bytes(); }
    constexpr int superblock_bytes() const { return has_two_levels ? tile_rows * 2 * group_terms() : 0; }

    // Bit positions in a lane's words, of the first code of a pair. The second is 16 bits above, or 4 with a
    // codebook.
    constexpr int get_low_position(int pair) const {
        return codebook == Codebook::linear ? pair * low_bits / 16 * 32 + pair * low_bits % 16 : 8 * pair;
    }
    // The pairs whose low bits share a byte have their high bits equally far from those, so they share one shift.
    constexpr int get_high_position(int pair) const {
        const int index = pair % (8 / high_bits);
        const int byte = pair / (8 / high_bits);
        return byte / 2 * 32 + byte % 2 * 8 + index % (8 / low_bits) * low_bits + index / (8 / low_bits) * high_bits;
    }
};

// `expanded` holds the types that have no kernels of their own, and `fp16` all three float types.
enum QuantFormatId {
    q4_0,
    q4_1,
    q5_0,
    q5_1,
    q8_0,
    q2_k,
    q3_k,
    q4_k,
    q5_k,
    q6_k,
    iq4_nl,
    iq4_xs,
    mxfp4,
    expanded,
    fp16
};

constexpr QuantFormat quant_formats[] = {
    {4, 0, 8, 1},
    {4, 0, 0, 1, true},
    {4, 1, 16, 1},
    {4, 1, 0, 1, true},
    {8, 0, 128, 1},
    {2, 0, 0, 2, true, true},
    {2, 1, 4, 2, false, true},
    {4, 0, 0, 1, true, true},
    {4, 1, 0, 1, true, true},
    {4, 2, 32, 2, false, true},
    {4, 0, 128, 1, false, false, Codebook::iq4_nl},
    {4, 0, 128, 1, false, true, Codebook::iq4_nl},
    {4, 0, 128, 1, false, false, Codebook::fp4},
    {8, 0, 128, 2},
    {16, 0, 0, 0},
};

struct TileFormat {
    QuantFormatId id;
    int chunk_count;  // as stored
    int plane_bits;   // 1 for float32, where each chunk is followed by one of what rounding to fp16 left out
    // A row is summed in 2^segment_bits segments, each from zero, and those sums are then added in order.
    int segment_bits;
    int chunk_bytes;
    int superblock_bytes;

    bool operator==(const TileFormat&) const = default;

    // The first chunk of a segment. Segments and chunks are numbered on through the tiles that follow.
    constexpr int get_segment_start(int segment) const { return segment * chunk_count >> segment_bits; }
    constexpr size_t get_chunk_offset(int chunk) const {
        return size_t(chunk) * chunk_bytes + size_t(chunk + 1) / 2 * superblock_bytes;
    }
    constexpr size_t get_tile_bytes() const { return get_chunk_offset(chunk_count); }
};

}  // namespace parlour::cuda
