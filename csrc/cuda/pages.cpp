#include "cuda/pages.h"

#include <algorithm>
#include <cstring>

namespace parlour::cuda {

Pages::Pages(std::shared_ptr<Device> device, const PageLayout& layout, const Program& program,
             const std::vector<bool>& placement)
    : device_(std::move(device)), layout_(layout) {
    std::map<int, bool> paged;  // whether each state is on the device
    std::map<int, bool> fixed;
    for (size_t index = 0; index < program.ops.size(); ++index) {
        const auto record_state = [&]<class Kind>(const Kind& op) {
            if constexpr (requires { op.state; }) {
                auto& states = std::is_same_v<Kind, KvWrite> || std::is_same_v<Kind, Attention> ? paged : fixed;
                const bool is_offloaded = placement[index];
                // A convolution with one tap has no state, so the next op's starts at the same offset.
                require(&states == &fixed || states.emplace(op.state, is_offloaded).first->second == is_offloaded,
                        "The ops that share a state must run in the same place.");
                states[op.state] = is_offloaded;
            }
        };
        std::visit(record_state, program.ops[index]);
    }
    for (const auto& [index, is_offloaded] : paged) {
        const PageLayout::State& state = layout.states[index];
        add_part(state.store, state.offset, is_offloaded ? state.heads * state.format.bytes : 0);
    }
    for (auto part = fixed.begin(); part != fixed.end(); ++part) {
        const int end = std::next(part) == fixed.end() ? program.fixed_floats : std::next(part)->first;
        add_part(fixed_store, part->first * sizeof(float), part->second ? (end - part->first) * sizeof(float) : 0);
    }
}

void Pages::add_part(Store store, size_t host_offset, size_t bytes) {
    Blocks& blocks = stores_[store];
    if (bytes > 0) {
        blocks.parts.push_back({host_offset, blocks.block_bytes, bytes});
        blocks.block_bytes += bytes;
    }
}

size_t Pages::get_offset(Store store, size_t host_offset) const {
    const auto part = std::ranges::find(stores_[store].parts, host_offset, &Part::host_offset);
    return part == stores_[store].parts.end() ? 0 : part->offset;
}

CachedState Pages::state(int index) const {
    const PageLayout::State& state = layout_.states[index];
    return {state.format, state.heads, state.store, get_offset(state.store, state.offset)};
}

size_t Pages::get_recurrent_offset(int host_floats) const {
    return get_offset(fixed_store, host_floats * sizeof(float)) / sizeof(float);
}

void Pages::reserve(int store, int count) {
    Blocks& blocks = stores_[store];
    const int missing_count = count - static_cast<int>(blocks.in_use.size() + blocks.spare.size());
    if (missing_count > 0 && blocks.block_bytes > 0) {
        const Memory& slab = slabs_.emplace_back(device_, missing_count * blocks.block_bytes);
        for (int index = missing_count - 1; index >= 0; --index) {
            blocks.spare.push_back(slab.data() + index * blocks.block_bytes);
        }
    }
}

uint8_t* Pages::block(int store, int index) {
    Blocks& blocks = stores_[store];
    if (const auto found = blocks.in_use.find(index); found != blocks.in_use.end()) {
        return found->second;
    }
    if (blocks.spare.empty()) {
        const size_t held = blocks.in_use.size();
        reserve(store,
                static_cast<int>(held + std::max<size_t>(1, std::min(held, tuning::slab_bytes / blocks.block_bytes))));
    }
    device_->clear(blocks.spare.back(), blocks.block_bytes);  // or another program's bytes could reach a saved state
    uint8_t* taken = blocks.in_use[index] = blocks.spare.back();
    blocks.spare.pop_back();
    return taken;
}

void Pages::fetch(int store, int index, std::span<uint8_t> host) {
    const Blocks& blocks = stores_[store];
    if (blocks.in_use.contains(index)) {
        const DeviceGuard chosen;
        uint8_t* staged = staging_.reserve(blocks.block_bytes);
        device_->copy(staged, block(store, index), blocks.block_bytes, cudaMemcpyDeviceToHost);
        device_->wait();
        for (const Part& part : blocks.parts) {
            std::memcpy(&host[part.host_offset], staged + part.offset, part.bytes);
        }
    }
}

void Pages::send(int store, int index, std::span<const uint8_t> host) {
    const Blocks& blocks = stores_[store];
    if (blocks.block_bytes > 0) {
        const DeviceGuard chosen;
        uint8_t* staged = staging_.reserve(blocks.block_bytes);
        for (const Part& part : blocks.parts) {
            std::memcpy(staged + part.offset, &host[part.host_offset], part.bytes);
        }
        device_->copy(block(store, index), staged, blocks.block_bytes, cudaMemcpyHostToDevice);
        device_->wait();
    }
}

}  // namespace parlour::cuda
