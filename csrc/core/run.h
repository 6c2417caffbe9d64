// One sequence's share of a step. A batch is a list of these, and nothing in it is padded.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "core/fields.h"
#include "core/sampler.h"

namespace parlour {

// Set from any thread to abandon the step that is running.
struct CancelFlag {
    std::atomic<bool> is_set{false};
};

// Where the fixed state goes after `count` of a run's tokens.
struct Save {
    int count;
    int slot;

    PARLOUR_FIELDS(count, slot);
};

struct Run {
    std::vector<int> tokens;
    int start;                                  // how many positions the pages already hold
    std::vector<int> pages;                     // enough for `start + tokens.size()` positions
    int outputs;                                // how many of the last tokens get logits
    std::optional<std::vector<int>> positions;  // rotary; `start` onwards if absent
    std::optional<Sampling> sampling;
    std::vector<int> history;  // the tokens before `tokens` that the penalties look at
    std::optional<std::shared_ptr<CancelFlag>> cancel;
    std::vector<std::pair<int, float>> bias;          // tokens, and what to add to their logits
    std::optional<std::span<const int32_t>> allowed;  // a bit for each token that may be chosen
    std::optional<std::span<float>> logits;           // receives the wanted rows, before bias and penalties
    std::vector<int> window_pages;                    // like `pages`, with -1 for those that no window reaches
    std::optional<int> slot;  // holds the fixed state at `start`, and is only read; zeros if absent
    std::vector<Save> saves;  // in order, and the last is after all the tokens
    std::optional<std::span<const float>> features;  // a row for each token, whose ids then mean nothing
    std::vector<int> source_pages;  // what cross-attention reads: pages that an encoder wrote in the same pool
    int source_length;

    PARLOUR_FIELDS(tokens, start, pages, outputs, positions, sampling, history, cancel, bias, allowed, logits,
                   window_pages, slot, saves, features, source_pages, source_length);
};

// What a step gives, where that is not all of the program's output. The first two need a program that ends in one
// matrix product, which is its head.
struct OutputOptions {
    bool hidden = false;                       // the head's input
    std::optional<std::vector<int>> rows;      // these of the head's outputs
    std::optional<std::span<double>> seconds;  // has each op's time added to it

    PARLOUR_FIELDS(hidden, rows, seconds);
};

}  // namespace parlour
