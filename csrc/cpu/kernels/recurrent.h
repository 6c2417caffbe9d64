// Kernels for the layers whose state has a fixed size.
#pragma once

#include "cpu/kernels/activations.h"

namespace parlour::cpu::PARLOUR_ISA {

inline void convolve(const float* const* inputs, const float* kernel, int taps, Activation activation, int width,
                     float* output) {
    for (int index = 0; index < width; index += lanes) {
        const int rest = width - index;
        Floats sum{};
        for (int tap = 0; tap < taps; ++tap) {
            sum = fma(load_some(inputs[tap] + index, rest), load_some(kernel + tap * width + index, rest), sum);
        }
        store_some(output + index, activate(activation, sum), rest);
    }
}

// A strip stays in the first-level cache for all the tokens. The pass that updates it for one token also recalls
// what it holds for the next token's key, in the same order of sums as the pass that starts a job.
inline void scan(const DeltaJob& job) {
    constexpr int vectors = strip_columns / lanes;
    const auto each = [](auto body) PARLOUR_ALWAYS { unroll<vectors>(body); };
    const float* source = job.source;
    if (!source) {
        source = static_cast<float*>(__builtin_memset(job.target, 0, sizeof(float) * job.key_size * strip_columns));
    }
    Floats recalled[vectors] = {};
    for (int row = 0; row < job.key_size; ++row) {
        __builtin_prefetch(source + (row + job.key_size) * strip_columns);
        __builtin_prefetch(job.target + row * strip_columns, 1);
        each([&](auto vector) PARLOUR_ALWAYS {
            const Floats held = load<Floats>(source + row * strip_columns + vector * lanes);
            recalled[vector] = fma(held, splat(job.keys[row]), recalled[vector]);
        });
    }
    for (int token = 0; token < job.tokens; ++token, source = job.target) {
        const float* query = job.queries + token * job.key_size;
        const float* key = job.keys + token * job.key_size;
        const float* next_key = token + 1 < job.tokens ? key + job.key_size : key;
        const float decay = job.gates[2 * token];
        float* const target = job.target;
        Floats changes[vectors];
        Floats outputs[vectors] = {};
        each([&](auto vector) PARLOUR_ALWAYS {
            const float* value = job.values + token * job.value_stride + vector * lanes;
            changes[vector] =
                (load_some(value, job.columns - vector * lanes) - recalled[vector] * decay) * job.gates[2 * token + 1];
            recalled[vector] = Floats{};
        });
        for (int row = 0, rows = job.key_size; row < rows; ++row) {
            const Floats keys = splat(key[row]);
            const Floats queries = splat(query[row]);
            const Floats next_keys = splat(next_key[row]);
            each([&](auto vector) PARLOUR_ALWAYS {
                const int place = row * strip_columns + vector * lanes;
                const Floats held = fma(keys, changes[vector], load<Floats>(source + place) * decay);
                store(target + place, held);
                outputs[vector] = fma(held, queries, outputs[vector]);
                recalled[vector] = fma(held, next_keys, recalled[vector]);
            });
        }
        each([&](auto vector) PARLOUR_ALWAYS {
            float* output = job.output + token * job.output_stride + vector * lanes;
            store_some(output, outputs[vector], job.columns - vector * lanes);
        });
    }
}

}  // namespace parlour::cpu::PARLOUR_ISA
