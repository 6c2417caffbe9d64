// Chooses a token from a row of logits.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/fields.h"

namespace parlour {

struct Sampling {
    float temperature;
    int top_k;
    float top_p;
    float min_p;
    float repetition_penalty;
    float presence_penalty;
    float frequency_penalty;
    int penalty_window;
    uint64_t seed;

    PARLOUR_FIELDS(temperature, top_k, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty,
                   penalty_window, seed);
};

constexpr int no_token = -1;
constexpr float ruled_out = -1e30f;  // finite, since infinities mark a damaged model

struct Candidate {
    float logit;
    int token;
};

// The tokens that the penalties apply to, each with how often it came.
std::vector<std::pair<int, int>> repeats(const Sampling& sampling, std::span<const int> history, size_t vocabulary);

constexpr float penalised(float logit, const Sampling& sampling, int repeats) {
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    return logit - (sampling.presence_penalty + sampling.frequency_penalty * static_cast<float>(repeats));
}

// Adds to the logits of some tokens.
void add_bias(std::span<float> logits, std::span<const std::pair<int, float>> bias);

// Rules out each token whose bit is not set.
void keep_allowed(std::span<float> logits, std::span<const int32_t> allowed);

// Applies the penalties for the end of `history` to `logits` in place, then top-k, top-p, min-p and the temperature.
// The randomness depends only on the seed and the position, so drafting and batching cannot change a reply.
// Returns `no_token` if a logit is not finite.
int sample(std::span<float> logits, const Sampling& sampling, std::span<const int> history, int position);

// As `sample`, given at least the top-k of logits that already have their penalties.
int sample_among(std::vector<Candidate> candidates, const Sampling& sampling, int position);

}  // namespace parlour
