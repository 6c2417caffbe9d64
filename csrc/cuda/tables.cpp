#include "cuda/tables.h"

#include <bit>
#include <cstring>

namespace parlour::cuda {

template <class Item>
Item* StepTables::allocate(size_t count) {
    const size_t offset = bytes_.size();
    bytes_.resize(offset + (count * sizeof(Item) + 15) / 16 * 16);
    return reinterpret_cast<Item*>(base_ + offset);
}

template <class Item>
void StepTables::fill(const Item* target, const std::vector<Item>& items) {
    if (!items.empty()) {
        std::memcpy(&bytes_[reinterpret_cast<const uint8_t*>(target) - base_], items.data(),
                    items.size() * sizeof(Item));
    }
}

template <class Item>
const Item* StepTables::add(const std::vector<Item>& items) {
    const Item* target = allocate<Item>(items.size());
    fill(target, items);
    return target;
}

StepTables::StepTables(const SplitInputs& inputs, Pages& pages, int vocabulary, uint8_t* base) : base_(base) {
    for (const BatchLayout& layout : inputs.layouts) {
        const int rows = static_cast<int>(layout.positions.size());
        const int runs = static_cast<int>(layout.runs.size());
        layouts_.push_back({{allocate<RowEntry>(rows), allocate<RunEntry>(runs)}, rows, runs, 0, 0});
    }
    sampling_ = allocate<SamplingEntry>(inputs.top_k_requests.size());

    std::vector<RunEntry> runs;
    for (const Run& run : inputs.runs) {
        runs.push_back(create_run_entry(run, pages));
    }
    for (size_t number = 0; number < layouts_.size(); ++number) {
        DeviceBatchLayout& layout = layouts_[number];
        const BatchLayout& host = inputs.layouts[number];
        std::vector<RowEntry> rows;
        int positions = 1;
        for (int run = 0; run < layout.runs; ++run) {
            const auto [first, count, start] = host.runs[run];
            runs[run].first = first;
            runs[run].count = count;
            runs[run].start = start;
            for (int row = first; row < first + count; ++row) {
                rows.push_back({run, host.positions[row]});
            }
            layout.longest_run = std::max(layout.longest_run, count);
            positions = std::max({positions, start + count, runs[run].source_length});
        }
        layout.page_slots = std::bit_ceil(unsigned((positions - 1) / page_positions + 1));
        fill(layout.tables.rows, rows);
        fill(layout.tables.runs, runs);
    }

    std::vector<SamplingEntry> entries;
    for (const TopKRequest& request : inputs.top_k_requests) {
        entries.push_back(create_sampling_entry(request, vocabulary));
    }
    fill(sampling_, entries);
}

RunEntry StepTables::create_run_entry(const Run& run, Pages& pages) {
    const auto table = [&](Store store, const std::vector<int>& numbers, size_t positions) {
        const size_t count = std::min(numbers.size(), (positions + page_positions - 1) / page_positions);
        std::vector<uint8_t*> blocks(pages.holds(store) ? count : 0);
        for (size_t index = 0; index < blocks.size(); ++index) {
            blocks[index] = numbers[index] < 0 ? nullptr : pages.block(store, numbers[index]);
        }
        return add(blocks);
    };
    RunEntry entry{};
    entry.pages[paged_store] = table(paged_store, run.pages, run.start + run.tokens.size());
    entry.pages[windowed_store] = table(windowed_store, run.window_pages, run.start + run.tokens.size());
    entry.pages[source_table] = table(paged_store, run.source_pages, run.source_length);
    entry.source_length = run.source_length;
    if (pages.holds(fixed_store)) {
        const auto slot = [&](int index) { return reinterpret_cast<float*>(pages.block(fixed_store, index)); };
        std::vector<SaveEntry> saves;
        for (const Save& save : run.saves) {
            saves.push_back({slot(save.slot), save.count});
        }
        entry.state = run.slot ? slot(*run.slot) : nullptr;
        entry.saves = add(saves);
        entry.save_count = static_cast<int>(saves.size());
    }
    return entry;
}

SamplingEntry StepTables::create_sampling_entry(const TopKRequest& request, int vocabulary) {
    const Run& run = *request.run;
    std::map<int, Adjustment> by_token;
    for (const auto& [token, amount] : run.bias) {
        require(token >= 0 && token < vocabulary, "A token id is outside the vocabulary.");
        by_token[token].bias += amount;
    }
    for (const auto& [token, count] : repeats(*run.sampling, request.history, vocabulary)) {
        by_token[token].repeats = count;
    }
    std::vector<Adjustment> adjustments;
    for (const auto& [token, adjustment] : by_token) {
        adjustments.push_back({token, adjustment.bias, adjustment.repeats});
    }
    require(!run.allowed || run.allowed->size() * 32 >= size_t(vocabulary),
            "A token mask is shorter than the vocabulary.");
    return {*run.sampling, add(adjustments),
            run.allowed ? add(std::vector(run.allowed->begin(), run.allowed->end())) : nullptr,
            static_cast<int>(adjustments.size()), request.count};
}

}  // namespace parlour::cuda
