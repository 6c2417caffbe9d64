#include "cpu/matrix.h"

#include <algorithm>

#include "core/error.h"

namespace parlour::cpu {
namespace {

std::span<const WeightKernels> formats_of(const Kernels& kernels) {
    return {kernels.weights, size_t(kernels.weight_types)};
}

}  // namespace

Matrix::Matrix(const Kernels& kernels, const Weight& weight, int member, ByteRange file,
               std::shared_ptr<const Recoder> recoder)
    : recoder_(std::move(recoder)),
      rows_(weight.rows),
      columns_(weight.columns),
      lanes_(kernels.lanes),
      panel_rows_(kernels.panel_rows),
      row_stride_(weight.row_stride) {
    const auto formats = formats_of(kernels);
    const auto found =
        std::ranges::find(formats, recoder_ ? recoder_->recoded_type() : weight.type, &WeightKernels::type);
    require(weight.type >= 0 && found != formats.end(), "The model has a tensor type that Parlour cannot run.");
    kernels_ = &*found;
    require(columns_ % kernels_->block_values == 0, "A tensor's rows are not a whole number of blocks.");
    file_row_bytes_ = row_blocks() * (recoder_ ? recoder_->file_block_bytes() : kernels_->block_bytes);
    const uint64_t offset = weight.offset + member * weight.member_stride;
    require(row_stride_ >= file_row_bytes_ && offset <= file.size() && file_row_bytes_ <= file.size() - offset &&
                size_t(rows_ - 1) <= (file.size() - offset - file_row_bytes_) / row_stride_,
            "A tensor lies past the end of the model file. Download the file again.");
    source_ = file.data() + offset;
}

Matrix Matrix::with_rows(std::span<const int> rows, Buffer& memory) const {
    uint8_t* next = memory.reserve<uint8_t>(rows.size() * file_row_bytes_);
    Matrix chosen = *this;
    chosen.rows_ = static_cast<int>(rows.size());
    chosen.source_ = next;
    chosen.row_stride_ = file_row_bytes_;
    chosen.packed_ = nullptr;
    for (const int row : rows) {
        require(row >= 0 && row < rows_, "A token id is outside the vocabulary.");
        next = std::copy_n(source_ + row * row_stride_, file_row_bytes_, next);
    }
    return chosen;
}

ByteRange Matrix::in_file(int first_panel, int end_panel) const {
    const size_t first = size_t(first_panel) * panel_rows_;
    const size_t end = std::min<size_t>(size_t(end_panel) * panel_rows_, rows_);
    return {source_ + first * row_stride_, (end - first - 1) * row_stride_ + file_row_bytes_};
}

ByteRange Matrix::in_use() const {
    return packed_ ? ByteRange{packed_, panels() * panel_bytes()} : in_file(0, panels());
}

void Matrix::repack(int first_panel, int end_panel, Buffer& scratch) {
    pack(first_panel * panel_rows_, (end_panel - first_panel) * panel_rows_, packed_ + first_panel * panel_bytes(),
         scratch.reserve<uint8_t>(lanes_ * packed_row_bytes()));
}

// `staging` holds `lanes_` packed rows.
void Matrix::pack(int first, int count, uint8_t* target, uint8_t* staging) const {
    const size_t row_bytes = packed_row_bytes();
    for (int row = first; row < first + count; row += lanes_, target += lanes_ * row_bytes) {
        const int present = std::clamp(rows_ - row, 0, lanes_);
        const uint8_t* source = source_ + std::min(row, rows_ - 1) * row_stride_;
        const uint8_t* ahead = source + present * row_stride_;
        if (present == lanes_ && !recoder_) {
            kernels_->pack(source, row_stride_, columns_, ahead, target);
            continue;
        }
        for (int lane = 0; lane < present; ++lane, source += row_stride_) {
            if (recoder_) {
                recoder_->recode(source, row_blocks(), reinterpret_cast<uint32_t*>(staging + lane * row_bytes));
            } else {
                std::copy_n(source, row_bytes, staging + lane * row_bytes);
            }
        }
        std::fill(staging + present * row_bytes, staging + lanes_ * row_bytes, 0);
        kernels_->pack(staging, row_bytes, columns_, ahead, target);
    }
}

const uint8_t* Matrix::rows_from(int first, int count, Buffer& scratch) const {
    if (packed_) {
        return packed_ + first * packed_row_bytes();
    }
    uint8_t* target = scratch.reserve<uint8_t>((count + lanes_) * packed_row_bytes());
    pack(first, count, target, target + count * packed_row_bytes());
    return target;
}

void Matrix::read_row(int row, float* output, Buffer& scratch) const {
    kernels_->read_row(rows_from(row - row % lanes_, lanes_, scratch), row % lanes_, columns_, output);
}

std::vector<int> weight_types(const Kernels& kernels) {
    std::vector<int> types;
    for (const WeightKernels& format : formats_of(kernels)) {
        if (format.type >= 0) {
            types.push_back(format.type);
        }
    }
    for (const RecodedType& format : recoded_types()) {
        types.push_back(format.type);
    }
    return types;
}

}  // namespace parlour::cpu
