#include "cuda/packing.h"

#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "cuda/tuning.h"

namespace parlour::cuda {
namespace {

constexpr int group_columns = 16;  // that a `GroupScales` is for

uint16_t get_fp16_bits(float value) {
    return __half_raw(__float2half_rn(value)).x;
}

// The power of two that brings a magnitude just below 2^bits. Dividing by it is exact.
float get_row_scale(float largest, int bits) {
    return std::isnormal(largest) ? std::ldexp(1.0f, std::clamp(std::ilogb(largest) + 1 - bits, -100, 126)) : 1;
}

// ORs `bits` into a lane's words, which are stored as `load_words` reads them.
template <int WordCount>
void insert_bits(uint32_t bits, int position, int lane, uint8_t* start) {
    constexpr int vector_words = std::min(WordCount, 4);
    const int word = position / 32;
    reinterpret_cast<uint32_t*>(
        start)[(word / vector_words * warp_lanes + lane) * vector_words + word % vector_words] |= bits << position % 32;
}

// `Lower` is 1 for the lower eight rows of a tile.
template <QuantFormat Format, int Lower>
void pack_lane_codes(const uint16_t* codes, int lane, uint8_t* chunk) {
#pragma GCC unroll 16
    for (int index = 0; index < lane_columns / 2; ++index) {
        const int pair = 2 * index + Lower;
        uint32_t both;
        std::memcpy(&both, codes + 2 * index, sizeof(both));
        const uint32_t low = Format.codebook == Codebook::linear ? both & ((1u << Format.low_bits) - 1) * 0x10001
                                                                 : (both | both >> 12) & 255;
        insert_bits<2 * Format.low_bits>(low, Format.get_low_position(pair), lane, chunk);
        if constexpr (Format.high_bits > 0) {
            insert_bits<2 * Format.high_bits>(both >> Format.low_bits & ((1u << Format.high_bits) - 1) * 0x10001,
                                              Format.get_high_position(pair), lane, chunk + Format.high_bits_offset());
        }
    }
}

// `row` counts within the upper or the lower eight.
template <QuantFormat Format, int Lower>
void pack_row(const uint16_t* codes, const GroupScales* groups, float row_scale, const TileFormat& format, int row,
              uint8_t* tile) {
    const auto store_fp16_terms = [inverse = 1 / row_scale](const GroupScales& group, uint8_t* target) {
        constexpr float offset_factor = Format.has_two_levels ? 1 << offset_byte_bits : 1;
        reinterpret_cast<uint16_t*>(target)[Lower] = get_fp16_bits(group.scale * inverse * (1 << subnormal_bits));
        if (Format.has_offsets) {
            reinterpret_cast<uint16_t*>(target)[2 + Lower] = get_fp16_bits(group.offset * inverse * offset_factor);
        }
    };
    for (int index = 0; index < format.chunk_count; ++index) {
        uint8_t* chunk = tile + format.get_chunk_offset(index);
        if (Format.has_two_levels && index % 2 == 0) {
            store_fp16_terms(*groups, chunk + Format.chunk_bytes() + row * 4 * Format.group_terms());
        }
        for (int lane = 4 * row; lane < 4 * row + 4; ++lane, codes += lane_columns) {
            pack_lane_codes<Format, Lower>(codes, lane, chunk);
            uint8_t* terms = chunk + Format.scales_offset() + lane * Format.lane_scale_bytes();
            for (int group = 0; group < Format.lane_groups;
                 ++group, terms += Format.group_terms() * Format.term_bytes()) {
                if (!Format.has_two_levels) {
                    store_fp16_terms(groups[group], terms);
                    continue;
                }
                terms[Lower] = groups[group].scale_byte + 128;
                if (Format.has_offsets) {
                    terms[2 + Lower] = groups[group].offset_byte + 128;
                }
            }
            groups += Format.is_float() ? 0 : lane_columns / group_columns;
        }
    }
}

constexpr auto row_packers = []<int... Index>(std::integer_sequence<int, Index...>) {
    return std::array{pack_row<quant_formats[Index / 2], Index % 2>...};
}(std::make_integer_sequence<int, 2 * std::size(quant_formats)>{});

}  // namespace

struct Packer::Row {
    std::vector<uint16_t> codes;  // of each stored chunk in turn
    std::vector<GroupScales> groups;
    float scale = 1;
};

Packer::Packer(const Weight& weight) : weight_(weight), blocks_(block_format(weight.type)) {
    if (!blocks_) {
        require(cpu::recoded_type(weight.type), "The model has a tensor type that Parlour cannot run.");
        recoder_.emplace(weight);
    }
    const QuantFormatId id = blocks_ ? blocks_->id : expanded;
    const int plane_bits = weight.type == f32_type;
    const int chunk_count = ((weight.columns - 1) / chunk_columns + 1) << plane_bits;
    const unsigned segment_count = std::clamp(chunk_count / tuning::min_segment_chunks, 1, tuning::max_segments);
    format_ = {id,
               chunk_count,
               plane_bits,
               static_cast<int>(std::bit_width(segment_count)) - 1,
               quant_formats[id].chunk_bytes(),
               quant_formats[id].superblock_bytes()};
}

void Packer::read_floats(const uint8_t* source, Row& row) const {
    if (weight_.type == f16_type) {
        std::memcpy(row.codes.data(), source, weight_.columns * sizeof(uint16_t));
        return;
    }
    const auto value = [&](int column) {
        uint32_t bits = 0;
        if (weight_.type == f32_type) {
            std::memcpy(&bits, source + 4 * column, 4);
        } else {
            bits = source[2 * column] << 16 | uint32_t{source[2 * column + 1]} << 24;
        }
        return std::bit_cast<float>(bits);
    };
    float largest = 0;
    for (int column = 0; column < weight_.columns; ++column) {
        largest = std::max(largest, std::abs(value(column)));
    }
    row.scale = get_row_scale(largest, 14);
    for (int column = 0; column < weight_.columns; ++column) {
        const float scaled = value(column) / row.scale;
        const int index = column + column / chunk_columns * chunk_columns * format_.plane_bits;
        row.codes[index] = get_fp16_bits(scaled);
        if (format_.plane_bits) {
            row.codes[index + chunk_columns] = get_fp16_bits(scaled - __half2float(__float2half_rn(scaled)));
        }
    }
}

void Packer::read_blocks(const uint8_t* source, Row& row) const {
    for (int column = 0; blocks_ && column < weight_.columns; column += blocks_->values, source += blocks_->bytes) {
        blocks_->split(source, &row.codes[column], &row.groups[column / group_columns]);
    }
    for (int column = 0; recoder_ && column < weight_.columns; source += recoder_->file_block_bytes()) {
        int8_t levels[cpu::recoded_values];
        float scales[cpu::recoded_values / group_columns];
        recoder_->expand(source, levels, scales);
        for (int index = 0; index < cpu::recoded_values; ++index, ++column) {
            row.codes[column] = levels[index] + 128;
            row.groups[column / group_columns].scale = scales[index / group_columns];
        }
    }
    // The stored scales and offsets, and their products with a byte, must all fit in fp16.
    float largest = 0;
    for (const GroupScales& group : row.groups) {
        largest = std::max({largest, std::abs(group.scale) * std::max(std::abs(group.scale_byte), 1),
                            std::abs(group.offset) / (1 << (subnormal_bits - offset_byte_bits))});
    }
    row.scale = get_row_scale(largest, 15 - subnormal_bits);
}

void Packer::pack(ByteRange file, size_t tile, uint8_t* target, float* row_scales) const {
    const int first_row = static_cast<int>(tile % member_tiles()) * tile_rows;
    const uint8_t* member = file.data() + weight_.offset + tile / member_tiles() * weight_.member_stride;
    Row row;
    for (int index = 0; index < std::min(tile_rows, weight_.rows - first_row); ++index) {
        row.codes.assign(size_t(format_.chunk_count) * chunk_columns, 0);
        row.groups.assign(row.codes.size() / group_columns, {});
        const uint8_t* source = member + (first_row + index) * weight_.row_stride;
        format_.id == fp16 ? read_floats(source, row) : read_blocks(source, row);
        row_scales[index] = row.scale;
        row_packers[2 * format_.id + index / 8](row.codes.data(), row.groups.data(), row.scale, format_, index % 8,
                                                target);
    }
}

}  // namespace parlour::cuda
