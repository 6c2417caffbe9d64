#include "cpu/instruction_sets.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "core/error.h"

#define PARLOUR_DECLARE_KERNELS(name) \
    namespace name {                  \
    extern const Kernels kernels;     \
    }

namespace parlour::cpu {

PARLOUR_DECLARE_KERNELS(portable)
PARLOUR_DECLARE_KERNELS(avx2)
PARLOUR_DECLARE_KERNELS(avxvnni)
PARLOUR_DECLARE_KERNELS(avx512)
PARLOUR_DECLARE_KERNELS(neon)

namespace {

struct Usable {
    const char* name;
    const Kernels* kernels;
};

std::vector<Usable> find_usable() {
    std::vector<Usable> usable;
#if defined(PARLOUR_ONLY_SET)  // a test build, which emulates the set
    usable.push_back({PARLOUR_ONLY_SET_NAME, &PARLOUR_ONLY_SET::kernels});
#else
#if defined(__x86_64__)
    // The builtin also checks that the system saves the wide registers. Not every compiler's knows the last two.
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    const bool has_avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c) {
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
            __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512vnni")) {
            usable.push_back({"avx512", &avx512::kernels});
        }
        if (has_avx_vnni) {
            usable.push_back({"avxvnni", &avxvnni::kernels});
        }
        usable.push_back({"avx2", &avx2::kernels});
    }
#elif defined(__aarch64__) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) {
        usable.push_back({"neon", &neon::kernels});
    }
#elif defined(__aarch64__) && defined(__APPLE__)  // every Arm Mac has the dot product
    usable.push_back({"neon", &neon::kernels});
#endif
    usable.push_back({"portable", &portable::kernels});
#endif
    return usable;
}

}  // namespace

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const Usable& set : find_usable()) {
        names.emplace_back(set.name);
    }
    return names;
}

const Kernels& kernels_for(const std::string& instruction_set) {
    for (const Usable& set : find_usable()) {
        if (instruction_set == set.name) {
            return *set.kernels;
        }
    }
    throw Error("This CPU cannot run the instruction set " + instruction_set + ".");
}

}  // namespace parlour::cpu
