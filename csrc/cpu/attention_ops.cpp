// Writing to the KV cache, and sharing out attention over it.
//
// Positions are summed in segments that start at fixed multiples, and segments are joined in order. A prompt's
// tokens do that within one task, and a decoded token spreads its segments over the threads, with the same result.
#include <cmath>
#include <utility>

#include "cpu/step.h"

namespace parlour::cpu {
namespace {

constexpr int segment_pages = 4;
constexpr int block_queries = 48;  // rows that pass over a page while it is in the first-level cache
constexpr int tasks_per_thread = 8;
constexpr int rows_ahead = 4;

// A head's rows lie too far apart for the CPU to foresee them.
void prefetch_head(const float* head, int size) {
    for (int index = 0; index < size; index += 64 / sizeof(float)) {
        __builtin_prefetch(head + index);
    }
}

// Neighbouring tokens of one run, with all their query heads that read one head of the cache.
struct QueryBlock {
    const RunRows* run;
    int head;
    int first_token;  // within the run
    int tokens;
    int first_page;  // that any of them sees
    int end_page;
    int first_query = 0;    // among all blocks' queries
    int first_segment = 0;  // among all blocks' segments
    size_t first_partial = 0;

    int segments() const { return (end_page - 1) / segment_pages + 1 - first_page / segment_pages; }
};

// Room for the queries of some blocks, and for partial sums.
struct Queries {
    int16_t* values;
    QueryRow* rows;
    float* partials;

    Queries(Buffer& buffer, const HeadFormat& format, size_t count, size_t partial_floats) {
        const size_t padded_count = (count + 15) / 16 * 16;
        partials = buffer.reserve<float>(partial_floats +
                                         padded_count * (sizeof(QueryRow) / sizeof(float) + format.padded_size / 2));
        values = reinterpret_cast<int16_t*>(partials + partial_floats);
        rows = reinterpret_cast<QueryRow*>(values + padded_count * format.padded_size);
    }
};

class Attender {
  public:
    Attender(const Step& step, const Attention& op)
        : step_(step),
          op_(op),
          state_(step.layout.states[op.state]),
          format_(state_.format),
          group_(op.queries.width / (state_.heads * format_.size)),
          partial_size_(format_.padded_size + partial_extra) {
        const int block_tokens = std::max(1, block_queries / group_);
        for (const RunRows& run : step.run_rows) {
            require(!op.scoring.cross || run.source_length > 0, "A run has nothing for its cross-attention to read.");
            for (int head = 0; head < state_.heads; ++head) {
                for (int first = 0; first < run.count; first += block_tokens) {
                    const int count = std::min(block_tokens, run.count - first);
                    blocks_.push_back({&run, head, first, count, first_seen(run, first) / page_positions,
                                       last_seen(run, first + count - 1) / page_positions + 1});
                }
            }
        }
    }

    void run() {
        const bool is_long = std::ranges::any_of(blocks_, [](const auto& block) { return block.segments() > 1; });
        const int threads = step_.threads.threads();
        if (is_long && threads > 1 && blocks_.size() < size_t(tasks_per_thread * threads)) {
            run_by_segment();
        } else {
            run_by_block();
        }
    }

  private:
    int first_seen(const RunRows& run, int token) const {
        const int window = step_.program.states[op_.state].window;
        return window ? std::max(run.start + token - window + 1, 0) : 0;
    }
    int last_seen(const RunRows& run, int token) const {
        return op_.scoring.cross ? run.source_length - 1 : run.start + (op_.scoring.causal ? token : run.count - 1);
    }
    // A query head's entry in a constant, in powers of two.
    float of_head(std::optional<int> constant, const QueryBlock& block, int row, float absent) const {
        return constant ? step_.constant(*constant)[block.head * group_ + row % group_] * log2_e : absent;
    }
    const std::vector<uint8_t*>& pages_of(const QueryBlock& block) const {
        return op_.scoring.cross ? block.run->source_pages : block.run->pages[state_.store];
    }
    int rows(const QueryBlock& block) const { return block.tokens * group_; }
    size_t partial_floats(const QueryBlock& block) const { return size_t(rows(block)) * partial_size_; }
    const uint8_t* head_in_page(const QueryBlock& block, int page) const {
        return pages_of(block)[page] + state_.offset + block.head * format_.bytes;
    }
    float* head_of(const Value& value, const QueryBlock& block, int row) const {
        const int token = block.run->first + block.first_token + row / group_;
        return step_.row(value, token) + (block.head * group_ + row % group_) * format_.size;
    }

    void prepare(const QueryBlock& block, const Queries& queries) const {
        for (int row = 0; row < rows(block); ++row) {
            const int index = block.first_query + row;
            const int token = block.first_token + row / group_;
            const Scoring& scoring = op_.scoring;
            prefetch_head(head_of(op_.queries, block, std::min(row + rows_ahead, rows(block) - 1)), format_.size);
            float scale = scoring.scale;
            if (scoring.growth != 0) {
                const int periods = step_.positions[block.run->first + token] / scoring.growth_period;
                scale *= 1 + scoring.growth * std::log1p(static_cast<float>(periods));
            }
            queries.rows[index] = {
                .scale = step_.kernels.prepare_query(format_, head_of(op_.queries, block, row), scale,
                                                     queries.values + index * format_.padded_size),
                .slope = of_head(scoring.slopes, block, row, 0),
                .first = first_seen(*block.run, token),
                .last = last_seen(*block.run, token)};
        }
    }

    // `segment` counts from the block's first.
    void attend(const QueryBlock& block, const Queries& queries, int segment, float* partials) const {
        const int segment_start = (block.first_page / segment_pages + segment) * segment_pages;
        const int end_page = std::min(block.end_page, segment_start + segment_pages);
        step_.kernels.attend({
            .format = format_,
            .queries = queries.values + block.first_query * format_.padded_size,
            .query_rows = queries.rows + block.first_query,
            .rows = rows(block),
            .cap = op_.scoring.cap * log2_e,
            .pages = pages_of(block).data(),
            .head_offset = state_.offset + block.head * format_.bytes,
            .first_page = std::max(block.first_page, segment_start),
            .end_page = end_page,
            .following = end_page < block.end_page   ? head_in_page(block, end_page)
                         : &block != &blocks_.back() ? head_in_page((&block)[1], (&block)[1].first_page)
                                                     : nullptr,
            .partials = partials,
        });
    }

    // `partials(segment)` gives each later segment's sums, which join the first's in `totals`.
    template <class Partials>
    void finish(const QueryBlock& block, float* totals, Partials partials) const {
        for (int segment = 1; segment < block.segments(); ++segment) {
            step_.kernels.merge_partials(format_, partials(segment), rows(block), totals);
        }
        for (int row = 0; row < rows(block); ++row) {
            step_.kernels.finish_partial(format_, totals + row * partial_size_,
                                         of_head(op_.scoring.sinks, block, row, no_exponent),
                                         head_of(op_.output, block, row));
        }
    }

    void run_by_block() const {
        step_.parallel(static_cast<int>(blocks_.size()), [&](int task, Workspace::PerThread& own) {
            const QueryBlock& block = blocks_[task];
            const Queries queries(own.work, format_, rows(block), 2 * partial_floats(block));
            prepare(block, queries);
            attend(block, queries, 0, queries.partials);
            finish(block, queries.partials, [&](int segment) {
                attend(block, queries, segment, queries.partials + partial_floats(block));
                return queries.partials + partial_floats(block);
            });
        });
    }

    void run_by_segment() {
        int query_count = 0;
        int segments = 0;
        size_t floats = 0;
        for (QueryBlock& block : blocks_) {
            block.first_query = std::exchange(query_count, query_count + rows(block));
            block.first_segment = std::exchange(segments, segments + block.segments());
            block.first_partial = std::exchange(floats, floats + block.segments() * partial_floats(block));
        }
        const Queries queries(step_.workspace.shared, format_, query_count, floats);
        const auto partials = [&](const QueryBlock& block, int segment) {
            return queries.partials + block.first_partial + segment * partial_floats(block);
        };
        for (const QueryBlock& block : blocks_) {
            prepare(block, queries);
        }
        step_.parallel(segments, [&](int task, auto&) {
            const QueryBlock& block = std::ranges::upper_bound(blocks_, task, {}, &QueryBlock::first_segment)[-1];
            attend(block, queries, task - block.first_segment, partials(block, task - block.first_segment));
        });
        step_.parallel(static_cast<int>(blocks_.size()), [&](int task, auto&) {
            const QueryBlock& block = blocks_[task];
            finish(block, partials(block, 0), [&](int segment) { return partials(block, segment); });
        });
    }

    const Step& step_;
    const Attention& op_;
    const PageLayout::State& state_;
    const HeadFormat& format_;
    const int group_;
    const int partial_size_;
    std::vector<QueryBlock> blocks_;
};

}  // namespace

void execute(Step& step, const KvWrite& op) {
    const PageLayout::State& state = step.layout.states[op.state];
    const HeadFormat& format = state.format;
    step.parallel(state.heads * static_cast<int>(step.run_rows.size()), [&](int task, auto&) {
        const RunRows& run = step.run_rows[task / state.heads];
        const int head = task % state.heads;
        for (int token = 0; token < run.count; ++token) {
            const int position = run.start + token;
            for (const Value& value : {op.keys, op.values}) {
                const int row = run.first + std::min(token + rows_ahead, run.count - 1);
                prefetch_head(step.row(value, row) + head * format.size, format.size);
            }
            step.kernels.store_position(
                format, step.row(op.keys, run.first + token) + head * format.size,
                step.row(op.values, run.first + token) + head * format.size, position % page_positions,
                run.pages[state.store][position / page_positions] + state.offset + head * format.bytes);
        }
    });
}

void execute(Step& step, const Attention& op) {
    Attender(step, op).run();
}

}  // namespace parlour::cpu
