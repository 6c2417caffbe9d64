#include "core/page_pool.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"

namespace parlour {
namespace {

constexpr int scale_tables = 3;

size_t pool_bytes(size_t block_bytes, int capacity) {
    size_t bytes = 0;
    require(capacity >= 0 && !__builtin_mul_overflow(block_bytes, size_t(capacity), &bytes) && bytes >> 46 == 0,
            "The KV cache would be too large. Use a shorter context.");
    return std::max<size_t>(bytes, 1);
}

void check_kept(int kept) {
    require(kept >= 0 && kept <= page_positions, "A page has 64 positions.");
}

// Zeroes the end of each of `count` rows.
void clear_rows(uint8_t* start, int count, size_t row_bytes, size_t kept_bytes) {
    for (int row = 0; row < count; ++row) {
        std::memset(start + row * row_bytes + kept_bytes, 0, row_bytes - kept_bytes);
    }
}

}  // namespace

PageLayout::PageLayout(const std::vector<PagedState>& paged_states, int fixed_floats, int element_bytes) {
    require(element_bytes == 1 || element_bytes == 2, "A KV cache has elements of one or two bytes.");
    for (const PagedState& state : paged_states) {
        HeadFormat format{};
        format.size = state.head_size;
        format.padded_size = (state.head_size + 15) / 16 * 16;
        format.element_bytes = element_bytes;
        const size_t matrix_bytes = size_t(format.padded_size) * page_positions * element_bytes;
        format.keys_offset = scale_tables * page_positions * sizeof(float);
        format.values_offset = format.keys_offset + matrix_bytes;
        format.bytes = format.values_offset + matrix_bytes;
        const Store store = state.window ? windowed_store : paged_store;
        states.push_back({state.heads, format, store, block_bytes[store]});
        block_bytes[store] += state.heads * format.bytes;
    }
    block_bytes[fixed_store] = (size_t(fixed_floats) * sizeof(float) + 63) / 64 * 64;
}

PagePool::PagePool(PageLayout layout, std::array<int, stores> capacities, std::unique_ptr<PageMirror> mirror)
    : layout_(std::move(layout)), capacities_(capacities), mirror_(std::move(mirror)) {
    for (int store = 0; store < stores; ++store) {
        memory_.emplace_back(pool_bytes(layout_.block_bytes[store], capacities[store]));
    }
}

std::span<uint8_t> PagePool::block(int store, int index) {
    finish_copies();
    return check_out(store, index);
}

std::span<uint8_t> PagePool::check_out(int store, int index) {
    const std::span<uint8_t> bytes = host_block(store, index);
    if (mirror_ && !checked_out_.contains({store, index})) {
        mirror_->fetch(store, index, bytes);
        checked_out_.insert({store, index});
    }
    return bytes;
}

PageMirror* PagePool::synchronised_mirror() {
    finish_copies();
    for (; !checked_out_.empty(); checked_out_.erase(checked_out_.begin())) {
        const auto [store, index] = *checked_out_.begin();
        mirror_->send(store, index, host_block(store, index));
    }
    return mirror_.get();
}

void PagePool::reserve_mirror() {
    for (int store = 0; mirror_ && store < stores; ++store) {
        mirror_->reserve(store, capacities_[store]);
    }
}

std::span<uint8_t> PagePool::host_block(int store, int index) {
    require(store >= 0 && store < stores && index >= 0 && index < capacities_[store],
            "There is no such page in the KV cache.");
    const size_t bytes = layout_.block_bytes[store];
    return {memory_[store].commit(index * bytes, std::max<size_t>(bytes, 1)), bytes};
}

void PagePool::copy(int store, int source, int target, int kept) {
    check_kept(kept);
    host_block(store, source);
    host_block(store, target);
    copies_.push_back({store, source, target, kept});
    if (!mirror_) {
        finish_copies();
    }
}

void PagePool::finish_copies() {
    for (; !copies_.empty(); copies_.pop_front()) {
        const auto [store, source, target, kept] = copies_.front();
        const bool was_checked_out = checked_out_.contains({store, source});
        uint8_t* page = host_block(store, target).data();
        std::ranges::copy(check_out(store, source), page);
        clear_from(store, page, kept);
        if (!was_checked_out) {
            checked_out_.erase({store, source});
        }
        if (mirror_) {
            checked_out_.insert({store, target});
        }
    }
}

void PagePool::trim(int store, int index, int kept) {
    check_kept(kept);
    const std::span<uint8_t> bytes = block(store, index);
    if (kept == 0) {
        std::ranges::fill(bytes, 0);
    } else {
        clear_from(store, bytes.data(), kept);
    }
}

void PagePool::clear_from(int store, uint8_t* head, int kept) const {
    for (const auto& [heads, format, own_store, offset] : layout_.states) {
        if (own_store != store) {
            continue;
        }
        const size_t pair_bytes = 2 * format.element_bytes;
        const size_t row_bytes = format.padded_size * pair_bytes;
        for (int count = 0; count < heads; ++count, head += format.bytes) {
            clear_rows(head, scale_tables, page_positions * sizeof(float), kept * sizeof(float));
            clear_rows(head + format.keys_offset, format.padded_size / 2, page_positions * pair_bytes,
                       kept * pair_bytes);
            uint8_t* values = head + format.values_offset;
            clear_rows(values, 1, page_positions / 2 * row_bytes, (kept + 1) / 2 * row_bytes);
            if (kept % 2 == 1) {
                clear_rows(values + kept / 2 * row_bytes, format.padded_size, pair_bytes, format.element_bytes);
            }
        }
    }
}

}  // namespace parlour
