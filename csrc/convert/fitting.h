// Finds the grid, step * code + offset, that represents a group of weights with the least squared error.
//
// Each lane of a vector holds a group of its own, so no sum crosses lanes and the result is the same on every CPU.
#pragma once

#include <cstdint>
#include <limits>

namespace parlour::convert {

constexpr int lane_count = 4;
using Lanes = float __attribute__((vector_size(lane_count * sizeof(float))));
using LaneIntegers = int32_t __attribute__((vector_size(lane_count * sizeof(int32_t))));

inline Lanes all(float value) {
    return Lanes{} + value;
}
// Both give `bound` for a value that is not a number.
inline Lanes at_least(Lanes value, Lanes bound) {
    return value > bound ? value : bound;
}
inline Lanes at_most(Lanes value, Lanes bound) {
    return value < bound ? value : bound;
}
inline Lanes magnitude(Lanes value) {
    return at_least(value, -value);
}
inline Lanes reciprocal(Lanes value) {
    return magnitude(value) > 1e-30f ? 1.0f / value : Lanes{};
}

// The whole numbers that a field can hold.
struct Range {
    float lowest;
    float highest;

    Lanes nearest(Lanes value) const {
        constexpr float no_fraction = 12582912.0f;  // 1.5 * 2^23, where floats are whole numbers
        return at_most(at_least(value, all(lowest)), all(highest)) + no_fraction - no_fraction;
    }
};

struct Grid {
    Lanes step;
    Lanes offset;
};

// The best grid so far, in each lane.
struct Best {
    Grid grid;
    Lanes error = all(std::numeric_limits<float>::infinity());

    void consider(const Grid& candidate, Lanes candidate_error) {
        const LaneIntegers wins = candidate_error < error;
        grid = {wins ? candidate.step : grid.step, wins ? candidate.offset : grid.offset};
        error = wins ? candidate_error : error;
    }
};

// The grids to try: those that put the far end of a group `first`, `first + spacing`, ... codes past the last code.
struct Search {
    float first;
    float spacing;
    int count;
};

// `lane_count` consecutive groups of `size` weights.
template <int size>
class Groups {
  public:
    Groups(const float* source, Range codes) : codes_(codes) {
        for (int index = 0; index < size; ++index) {
            const Lanes value = {source[index], source[size + index], source[2 * size + index],
                                 source[3 * size + index]};
            values_[index] = value;
            value_sum_ += value;
            lowest_ = at_most(value, lowest_);
            highest_ = at_least(value, highest_);
        }
    }

    // A grid with no offset. The largest magnitude goes to the negative end, which has one code more.
    Grid fit_through_zero(Search search) const {
        const Lanes extreme = highest_ > -lowest_ ? highest_ : lowest_;
        Best best{{extreme / codes_.lowest, Lanes{}}};
        for (int trial = 0; trial < search.count; ++trial) {
            const Sums sums = sums_on({extreme / (codes_.lowest - search.first - search.spacing * trial), Lanes{}});
            const Grid refitted{sums.code_by_value / sums.code_squared, Lanes{}};
            best.consider(refitted, error(refitted, sums));
        }
        return best.grid;
    }

    // A grid for codes from zero up, whose offset is at most `offset_limit`.
    Grid fit_with_offset(Search search, float offset_limit) const {
        const Lanes start = at_most(lowest_, all(offset_limit));
        const Lanes span = highest_ - start;
        Best best{{span / codes_.highest, start}};
        const auto try_grid = [&](const Grid& grid) {
            const Sums sums = sums_on(grid);
            const Lanes determinant = float{size} * sums.code_squared - sums.code * sums.code;
            const Lanes free_offset = (sums.code_squared * value_sum_ - sums.code * sums.code_by_value) / determinant;
            const Lanes offset = at_most(free_offset, all(offset_limit));
            const Grid refitted{at_least((sums.code_by_value - offset * sums.code) / sums.code_squared, Lanes{}),
                                offset};
            best.consider(refitted, error(refitted, sums));
        };
        best.error = error(best.grid);
        for (int trial = 0; trial < search.count; ++trial) {
            const Lanes step = span / (codes_.highest + search.first + search.spacing * trial);
            try_grid({step, start});
            try_grid({step, highest_ - step * codes_.highest});
        }
        try_grid(best.grid);
        try_grid(best.grid);
        return best.grid;
    }

    // The squared error of rounding to `grid`, less a constant.
    Lanes error(const Grid& grid) const { return error(grid, sums_on(grid)); }

    // Writes each weight's code, counted from the lowest, in the order of the source.
    void round_to(const Grid& grid, uint8_t* codes) const {
        const Lanes inverse = reciprocal(grid.step);
        for (int index = 0; index < size; ++index) {
            const Lanes code = codes_.nearest((values_[index] - grid.offset) * inverse) - codes_.lowest;
            const LaneIntegers whole = __builtin_convertvector(code, LaneIntegers);
            for (int lane = 0; lane < lane_count; ++lane) {
                codes[lane * size + index] = static_cast<uint8_t>(whole[lane]);
            }
        }
    }

  private:
    struct Sums {
        Lanes code{};
        Lanes code_squared{};
        Lanes code_by_value{};
    };

    Sums sums_on(const Grid& grid) const {
        const Lanes inverse = reciprocal(grid.step);
        Sums sums;
        for (int index = 0; index < size; ++index) {
            const Lanes code = codes_.nearest((values_[index] - grid.offset) * inverse);
            sums.code += code;
            sums.code_squared += code * code;
            sums.code_by_value += code * values_[index];
        }
        return sums;
    }

    Lanes error(const Grid& grid, const Sums& sums) const {
        return grid.step * (grid.step * sums.code_squared + 2.0f * (grid.offset * sums.code - sums.code_by_value)) +
               grid.offset * (grid.offset * float{size} - 2.0f * value_sum_);
    }

    Range codes_;
    Lanes values_[size];
    Lanes value_sum_{};
    Lanes lowest_ = all(std::numeric_limits<float>::max());
    Lanes highest_ = all(std::numeric_limits<float>::lowest());
};

}  // namespace parlour::convert
