// Mbarriers, bulk copies and wgmma. A copy poisons its target at once, and copies and wgmma groups end as late as they
// may, so that a missing wait gives wrong results.
#include "cuda/hopper.h"

#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "emulator.h"

namespace parlour::cuda {
namespace {

using namespace emulator;

struct Mbarrier {
    int arrivals;
    int missing = arrivals;
    int phase = 0;
    std::function<void()> copy{};

    void arrive() {
        if (--missing == 0) {
            missing = arrivals;
            ++phase;
        }
    }
};

struct WgmmaGroup {
    float (*sums)[4];
    int token_tiles;
    const Fp16x2 (&left)[4][4];
    const Fp16x2* stage;
    bool accumulates;
};

std::map<const uint64_t*, Mbarrier> barriers;
std::deque<WgmmaGroup> wgmma_groups[max_threads];

// With the 128-byte swizzle, bits 7 to 9 of an address flip its bits 4 to 6.
Fp16x2 swizzled(const Fp16x2* stage, int token, int column) {
    const size_t offset = 128 * token + 2 * column;
    return stage[(offset ^ (offset >> 7 & 7) << 4) / sizeof(Fp16x2)];
}

}  // namespace

void complete_wgmma(size_t pending) {
    const int lane = threadIdx.x % warp_lanes;
    for (std::deque<WgmmaGroup>& own = wgmma_groups[threadIdx.x]; own.size() > pending; own.pop_front()) {
        const WgmmaGroup& group = own.front();
        if (!group.accumulates) {
            std::memset(group.sums, 0, group.token_tiles * sizeof(*group.sums));
        }
        for (int index = 0; index < 4 * group.token_tiles; ++index) {
            const int token = index / 4 * tile_tokens + lane / 4;
            const int column = index % 4 * 16 + lane % 4 * 2;
            mma_m16n8k16(group.sums[index / 4], group.left[index % 4], swizzled(group.stage, token, column),
                         swizzled(group.stage, token, column + 8));
        }
    }
}

void init_mbarrier(uint64_t* barrier, int arrivals) {
    check_access(barrier, sizeof(*barrier), sizeof(*barrier), true);
    barriers.insert_or_assign(barrier, Mbarrier{arrivals});
}

void arrive_at_mbarrier(uint64_t* barrier) {
    barriers.at(barrier).arrive();
}

void wait_for_mbarrier(uint64_t* barrier, int phase) {
    wait_until([&waited = barriers.at(barrier), phase] {
        if (waited.copy && (waited.phase ^ phase) % 2 == 0) {
            std::exchange(waited.copy, nullptr)();
            waited.arrive();
        }
        return (waited.phase ^ phase) % 2 != 0;
    });
}

void copy_bulk_async(uint4* target, const uint4* source, int bytes, uint64_t* barrier) {
    check_access(source, bytes, sizeof(uint4), false);
    std::memset(target, 0xff, bytes);
    barriers.at(barrier).copy = [=] { std::memcpy(target, source, bytes); };
}

void enqueue_wgmma(float (*sums)[4], int token_tiles, const Fp16x2 (&left)[4][4], const uint4* stage,
                   bool accumulates) {
    if ((reinterpret_cast<const uint8_t*>(stage) - shared_bytes()) % 1024 != 0) {
        fault("a misaligned access");
    }
    wgmma_groups[threadIdx.x].push_back({sums, token_tiles, left, reinterpret_cast<const Fp16x2*>(stage), accumulates});
}

}  // namespace parlour::cuda
