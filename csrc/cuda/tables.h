// Gathers what a step's kernels need to know about its runs, to go to the device in one copy.
#pragma once

#include "core/accelerator.h"
#include "cuda/pages.h"

namespace parlour::cuda {

// One layout of the rows: its tables on the device, and the sizes that decide the launches.
struct DeviceBatchLayout {
    Tables tables;
    int rows;
    int runs;
    int longest_run;
    int page_slots;  // a power of two, at least as many as the pages that any run reads
};

// The tables that launches name come first, so their addresses depend only on the counts of rows and runs.
class StepTables {
  public:
    // `base` is where they will be on the device.
    StepTables(const SplitInputs& inputs, Pages& pages, int vocabulary, uint8_t* base);

    const std::vector<uint8_t>& bytes() const { return bytes_; }
    const std::vector<DeviceBatchLayout>& layouts() const { return layouts_; }
    const SamplingEntry* sampling() const { return sampling_; }

  private:
    template <class Item>
    Item* allocate(size_t count);
    template <class Item>
    void fill(const Item* target, const std::vector<Item>& items);
    template <class Item>
    const Item* add(const std::vector<Item>& items);

    RunEntry create_run_entry(const Run& run, Pages& pages);
    SamplingEntry create_sampling_entry(const TopKRequest& request, int vocabulary);

    uint8_t* base_;
    std::vector<uint8_t> bytes_;
    std::vector<DeviceBatchLayout> layouts_;
    const SamplingEntry* sampling_;
};

}  // namespace parlour::cuda
