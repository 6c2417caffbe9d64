// The memory of a model's state: numbered pages of 64 positions, and numbered slots.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "core/page_format.h"
#include "core/platform.h"
#include "core/program.h"

namespace parlour {

// Layers with a window have pages of their own, so that those can be given up while the others are kept.
enum Store { paged_store, windowed_store, fixed_store, stores };

// Where each state's heads lie in a page.
struct PageLayout {
    struct State {
        int heads;
        HeadFormat format;
        Store store;
        size_t offset;
    };

    PageLayout(const std::vector<PagedState>& paged_states, int fixed_floats, int element_bytes);

    std::vector<State> states;
    std::array<size_t, stores> block_bytes{};
};

// Holds the parts of a pool's blocks that belong to the layers on a device. The spans are whole blocks of the host's.
class PageMirror {
  public:
    virtual ~PageMirror() = default;

    virtual void reserve(int store, int count) = 0;
    virtual void fetch(int store, int index, std::span<uint8_t> block) = 0;
    virtual void send(int store, int index, std::span<const uint8_t> block) = 0;
};

// A block, which is a page or a slot, takes memory when it is first used. Python decides which belong to whom.
class PagePool {
  public:
    PagePool(PageLayout layout, std::array<int, stores> capacities, std::unique_ptr<PageMirror> mirror = nullptr);

    const PageLayout& layout() const { return layout_; }

    // A whole block. With a mirror, it may be changed until the next step.
    std::span<uint8_t> block(int store, int index);

    // The same memory, in which only the parts of the layers on the CPU are sure to be up to date.
    std::span<uint8_t> host_block(int store, int index);

    // The mirror, if there is one, once it has all changes.
    PageMirror* synchronised_mirror();

    // Takes all of the mirror's memory now, and not as it is used.
    void reserve_mirror();

    // Zeroes a page from position `kept` on, so that nothing of its earlier use is left in it. With 0 it
    // zeroes any block, a slot too.
    void trim(int store, int index, int kept);

    // Copies the first `kept` positions of a page, and zeroes the rest.
    void copy(int store, int source, int target, int kept);

  private:
    struct Copy {
        int store;
        int source;
        int target;
        int kept;
    };

    std::span<uint8_t> check_out(int store, int index);
    void finish_copies();
    void clear_from(int store, uint8_t* page, int kept) const;

    PageLayout layout_;
    std::array<int, stores> capacities_;
    std::deque<Reservation> memory_;
    std::unique_ptr<PageMirror> mirror_;
    std::deque<Copy> copies_;                    // they wait for the next use, so that a device's fault fails a step
    std::set<std::pair<int, int>> checked_out_;  // the blocks whose latest bytes are the host's
};

}  // namespace parlour
