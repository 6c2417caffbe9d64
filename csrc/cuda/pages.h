// The pages and slots of the offloaded layers. A block here is the host's block without the other layers' parts.
#pragma once

#include <deque>

#include "core/page_pool.h"
#include "cuda/device.h"
#include "cuda/state_params.h"

namespace parlour::cuda {

class Pages : public PageMirror {
  public:
    Pages(std::shared_ptr<Device> device, const PageLayout& layout, const Program& program,
          const std::vector<bool>& placement);

    const Device* device() const { return device_.get(); }
    int element_bytes() const { return layout_.states.empty() ? 0 : layout_.states[0].format.element_bytes; }
    bool holds(Store store) const { return stores_[store].block_bytes > 0; }
    CachedState state(int index) const;
    // Where a part of the fixed state starts in a slot, in floats.
    size_t get_recurrent_offset(int host_floats) const;
    // It takes memory when it is first asked for.
    uint8_t* block(int store, int index);

    void reserve(int store, int count) override;
    void fetch(int store, int index, std::span<uint8_t> block) override;
    void send(int store, int index, std::span<const uint8_t> block) override;

  private:
    struct Part {
        size_t host_offset;
        size_t offset;
        size_t bytes;
    };
    struct Blocks {
        std::vector<Part> parts;
        size_t block_bytes = 0;
        std::map<int, uint8_t*> in_use;
        std::vector<uint8_t*> spare;
    };

    void add_part(Store store, size_t host_offset, size_t bytes);
    size_t get_offset(Store store, size_t host_offset) const;

    std::shared_ptr<Device> device_;
    PageLayout layout_;
    std::array<Blocks, stores> stores_;
    std::deque<Memory> slabs_;
    Staging staging_;
};

}  // namespace parlour::cuda
