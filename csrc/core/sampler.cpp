#include "core/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/error.h"

namespace parlour {
namespace {

bool is_likelier(const Candidate& left, const Candidate& right) {
    return left.logit != right.logit ? left.logit > right.logit : left.token < right.token;
}

// The finaliser of SplitMix64.
uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

double uniform(uint64_t seed, int position) {
    return static_cast<double>(scramble(scramble(seed) + 0x9e3779b97f4a7c15 * uint64_t(position + 1)) >> 11) * 0x1p-53;
}

bool all_finite(std::span<const float> logits) {
    uint32_t carries = 0;  // only an exponent of all ones carries into the top bit
    for (const float logit : logits) {
        carries |= (std::bit_cast<uint32_t>(logit) & 0x7f800000) + 0x00800000;
    }
    return carries >> 31 == 0;
}

// The `count` most probable tokens, best first, in one pass that skips most groups of the row with a vector compare.
std::vector<Candidate> select_top_k(std::span<const float> logits, size_t count) {
    constexpr size_t group_size = 32;
    std::vector<Candidate> kept;
    float bar = -INFINITY;
    const auto cut = [&] {
        std::ranges::nth_element(kept, kept.begin() + count - 1, is_likelier);
        kept.resize(count);
        bar = kept.back().logit;
    };
    for (size_t first = 0; first < logits.size(); first += group_size) {
        const size_t end = std::min(first + group_size, logits.size());
        int passing = 0;
        for (size_t token = first; token < end; ++token) {
            passing += logits[token] > bar;
        }
        for (size_t token = first; passing > 0 && token < end; ++token) {
            if (logits[token] > bar) {
                kept.push_back({logits[token], static_cast<int>(token)});
            }
        }
        if (kept.size() >= 2 * count) {
            cut();
        }
    }
    if (kept.size() > count) {
        cut();
    }
    std::ranges::sort(kept, is_likelier);
    return kept;
}

// The least likely token that top-p keeps of the whole row. Chances are summed in bands of logits, so that only the
// band where the cut falls needs sorting. `best` is the largest logit.
Candidate last_of_nucleus(std::span<const float> logits, float best, float top_p) {
    constexpr int bands = 2048;
    constexpr float bands_per_unit = 64;  // what lies below all bands weighs less than top-p can tell from nothing
    const auto band_of = [&](float logit) {
        return static_cast<int>(std::min((best - logit) * bands_per_unit, static_cast<float>(bands)));
    };
    std::vector<double> weights(bands);
    for (const float logit : logits) {
        if (const int band = band_of(logit); band < bands) {
            weights[band] += std::exp(logit - best);
        }
    }
    const double wanted = top_p * std::accumulate(weights.begin(), weights.end(), 0.0);
    int cut_band = 0;
    double sum = 0;
    for (; sum + weights[cut_band] < wanted; ++cut_band) {
        sum += weights[cut_band];
    }
    std::vector<Candidate> members;
    for (size_t token = 0; token < logits.size(); ++token) {
        if (band_of(logits[token]) == cut_band) {
            members.push_back({logits[token], static_cast<int>(token)});
        }
    }
    std::ranges::sort(members, is_likelier);
    for (const Candidate& member : members) {
        sum += std::exp(member.logit - best);
        if (sum >= wanted) {
            return member;
        }
    }
    return members.back();
}

// Applies top-p and min-p to the whole row. The result is in the order of the tokens.
std::vector<Candidate> shortlist_of_all(std::span<const float> logits, const Sampling& sampling, float best) {
    const Candidate last = sampling.top_p < 1 ? last_of_nucleus(logits, best, sampling.top_p) : Candidate{-INFINITY, 0};
    const float least = std::max(best + std::log(sampling.min_p), last.logit);
    std::vector<Candidate> kept;
    for (size_t token = 0; token < logits.size(); ++token) {
        const Candidate candidate{logits[token], static_cast<int>(token)};
        if (candidate.logit >= least && !is_likelier(last, candidate)) {
            kept.push_back(candidate);
        }
    }
    return kept;
}

// Applies top-p and min-p to what top-k left, which is best first.
std::vector<Candidate> shortlist_of_top(std::vector<Candidate> top, const Sampling& sampling) {
    const float best = top[0].logit;
    const float least = best + std::log(sampling.min_p);
    double total = 0;
    for (const Candidate& candidate : top) {
        total += std::exp(candidate.logit - best);
    }
    size_t kept = 1;
    for (double sum = 1; kept < top.size() && top[kept].logit >= least; ++kept) {
        if (sampling.top_p < 1 && sum >= sampling.top_p * total) {
            break;
        }
        sum += std::exp(top[kept].logit - best);
    }
    top.resize(kept);
    return top;
}

}  // namespace

std::vector<std::pair<int, int>> repeats(const Sampling& sampling, std::span<const int> history, size_t vocabulary) {
    std::vector<int> recent(history.end() - std::min<size_t>(history.size(), sampling.penalty_window), history.end());
    std::ranges::sort(recent);
    std::vector<std::pair<int, int>> counted;
    for (auto first = recent.begin(); first != recent.end();) {
        require(*first >= 0 && size_t(*first) < vocabulary, "A token id is outside the vocabulary.");
        const auto last = std::upper_bound(first, recent.end(), *first);
        counted.emplace_back(*first, static_cast<int>(last - first));
        first = last;
    }
    return counted;
}

void add_bias(std::span<float> logits, std::span<const std::pair<int, float>> bias) {
    for (const auto& [token, amount] : bias) {
        require(token >= 0 && size_t(token) < logits.size(), "A token id is outside the vocabulary.");
        logits[token] += amount;
    }
}

void keep_allowed(std::span<float> logits, std::span<const int32_t> allowed) {
    require(allowed.size() * 32 >= logits.size(), "A token mask is shorter than the vocabulary.");
    for (size_t first = 0; first < logits.size(); first += 32) {
        const uint32_t bits = allowed[first / 32];
        const size_t count = std::min<size_t>(32, logits.size() - first);
        if (bits == 0) {
            std::fill_n(&logits[first], count, ruled_out);
        }
        for (uint32_t barred = bits ? ~bits : 0; barred && size_t(std::countr_zero(barred)) < count;
             barred &= barred - 1) {
            logits[first + std::countr_zero(barred)] = ruled_out;
        }
    }
}

int sample(std::span<float> logits, const Sampling& sampling, std::span<const int> history, int position) {
    require(sampling.min_p >= 0 && sampling.min_p <= 1 && sampling.top_p >= 0 && sampling.penalty_window >= 0,
            "A sampling setting is out of range.");
    for (const auto& [token, count] : repeats(sampling, history, logits.size())) {
        logits[token] = penalised(logits[token], sampling, count);
    }
    if (!all_finite(logits)) {
        return no_token;
    }
    if (!(sampling.temperature > 0)) {
        return select_top_k(logits, 1)[0].token;
    }
    std::vector<Candidate> candidates = select_top_k(logits, std::max(sampling.top_k, 1));
    const float best = candidates[0].logit;
    candidates = sampling.top_k > 0 ? shortlist_of_top(std::move(candidates), sampling)
                                    : shortlist_of_all(logits, sampling, best);
    double total = 0;
    for (Candidate& candidate : candidates) {
        candidate.logit = std::exp((candidate.logit - best) / sampling.temperature);
        total += candidate.logit;
    }
    std::erase_if(candidates, [](const Candidate& candidate) { return candidate.logit == 0; });
    double remaining = uniform(sampling.seed, position) * total;
    for (const Candidate& candidate : candidates) {
        remaining -= candidate.logit;
        if (remaining < 0) {
            return candidate.token;
        }
    }
    return candidates.back().token;
}

int sample_among(std::vector<Candidate> candidates, const Sampling& sampling, int position) {
    std::ranges::sort(candidates, {}, &Candidate::token);  // ties go to the lower token
    std::vector<float> logits(candidates.size());
    std::ranges::transform(candidates, logits.begin(), &Candidate::logit);
    const int chosen = logits.empty() ? no_token : sample(logits, sampling, {}, position);
    return chosen == no_token ? no_token : candidates[chosen].token;
}

}  // namespace parlour
