// A weight matrix as the kernels read it: repacked once into memory of its own, or piece by piece from the file.
#pragma once

#include <memory>
#include <vector>

#include "core/buffer.h"
#include "core/platform.h"
#include "core/program.h"
#include "cpu/kernels.h"
#include "cpu/recoder.h"

namespace parlour::cpu {

class Matrix {
  public:
    // `recoder` is null for a type that is multiplied as it is.
    Matrix(const Kernels& kernels, const Weight& weight, int member, ByteRange file,
           std::shared_ptr<const Recoder> recoder);

    // A matrix of some of the rows, which it copies into `memory`.
    Matrix with_rows(std::span<const int> rows, Buffer& memory) const;

    const WeightKernels& kernels() const { return *kernels_; }
    int rows() const { return rows_; }
    int columns() const { return columns_; }
    int panel_rows() const { return panel_rows_; }
    int panels() const { return (rows_ - 1) / panel_rows_ + 1; }
    size_t panel_bytes() const { return packed_row_bytes() * panel_rows_; }

    // How much more memory it takes packed than in the file. Only recoded types grow.
    size_t growth() const { return rows_ * (packed_row_bytes() - file_row_bytes_); }
    // Where the packed panels are to be kept. `repack` then fills them.
    void place(uint8_t* memory) { packed_ = memory; }
    bool is_placed() const { return packed_; }
    void repack(int first_panel, int end_panel, Buffer& scratch);

    ByteRange in_file(int first_panel, int end_panel) const;
    // The memory that the kernels read.
    ByteRange in_use() const;

    const uint8_t* packed_panels(int first, int end, Buffer& scratch) const {
        return rows_from(first * panel_rows_, (end - first) * panel_rows_, scratch);
    }
    void read_row(int row, float* output, Buffer& scratch) const;

  private:
    size_t row_blocks() const { return columns_ / kernels_->block_values; }
    size_t packed_row_bytes() const { return row_blocks() * kernels_->block_bytes; }
    const uint8_t* rows_from(int first, int count, Buffer& scratch) const;
    void pack(int first, int count, uint8_t* target, uint8_t* staging) const;

    const WeightKernels* kernels_ = nullptr;
    std::shared_ptr<const Recoder> recoder_;
    int rows_;
    int columns_;
    int lanes_;
    int panel_rows_;
    size_t file_row_bytes_;
    size_t row_stride_;
    const uint8_t* source_;
    uint8_t* packed_ = nullptr;
};

// The GGUF type numbers that a Matrix accepts.
std::vector<int> weight_types(const Kernels& kernels);

}  // namespace parlour::cpu
