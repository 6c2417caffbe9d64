// Lays a matrix out in tiles, as cuda/quant_formats.h describes them.
#pragma once

#include <optional>

#include "core/platform.h"
#include "core/program.h"
#include "cpu/recoder.h"
#include "cuda/gguf_blocks.h"

namespace parlour::cuda {

class Packer {
  public:
    explicit Packer(const Weight& weight);

    const TileFormat& format() const { return format_; }
    // Of all members, one after another.
    size_t get_tile_count() const { return size_t(weight_.members) * member_tiles(); }
    size_t get_bytes() const { return get_tile_count() * (format_.get_tile_bytes() + tile_rows * sizeof(float)); }

    // `target` and the tile's `row_scales` hold zeros. The weight has been checked against the file's size.
    void pack(ByteRange file, size_t tile, uint8_t* target, float* row_scales) const;

  private:
    struct Row;
    int member_tiles() const { return (weight_.rows - 1) / tile_rows + 1; }
    void read_floats(const uint8_t* source, Row& row) const;
    void read_blocks(const uint8_t* source, Row& row) const;

    const Weight& weight_;
    const BlockFormat* blocks_;
    std::optional<cpu::Recoder> recoder_;
    TileFormat format_;
};

}  // namespace parlour::cuda
