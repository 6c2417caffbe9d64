// platform.h for Linux and macOS.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/platform.h"

namespace parlour {
namespace {

constexpr size_t huge_page = size_t{2} << 20;

std::string describe(int error) {
    return std::generic_category().message(error);
}

// Advice is only ever a hint, so a refusal is ignored.
void advise(ByteRange range, int advice) {
    const size_t lead = reinterpret_cast<uintptr_t>(range.data()) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
    madvise(const_cast<uint8_t*>(range.data()) - lead, range.size() + lead, advice);
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    struct stat status{};
    void* start = MAP_FAILED;
    if (file >= 0 && fstat(file, &status) == 0) {
        start = mmap(nullptr, static_cast<size_t>(status.st_size), PROT_READ, MAP_SHARED, file, 0);
    }
    const int error = errno;
    if (file >= 0) {
        close(file);
    }
    if (start == MAP_FAILED) {
        throw Error("The model file cannot be mapped into memory: " + describe(error) + ".");
    }
    bytes_ = {static_cast<const uint8_t*>(start), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
    munmap(const_cast<uint8_t*>(bytes_.data()), bytes_.size());
}

Reservation::Reservation(size_t size) : base_size_(size + huge_page) {
    base_ = mmap(nullptr, base_size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base_ == MAP_FAILED) {
        throw Error("The system refused " + std::to_string(size >> 20) + " MiB of memory: " + describe(errno) + ".");
    }
    start_ = static_cast<uint8_t*>(base_) + (0 - reinterpret_cast<uintptr_t>(base_)) % huge_page;
#ifdef MADV_HUGEPAGE
    advise({start_, size}, MADV_HUGEPAGE);
#endif
}

Reservation::~Reservation() {
    munmap(base_, base_size_);
}

uint8_t* Reservation::commit(size_t offset, size_t) {
    return start_ + offset;
}

void prefetch_mapped(ByteRange range) {
    advise(range, MADV_WILLNEED);
}

void populate_mapped([[maybe_unused]] ByteRange range) {
#ifdef MADV_POPULATE_READ
    advise(range, MADV_POPULATE_READ);
#endif
}

void release_mapped(ByteRange range) {
    advise(range, MADV_DONTNEED);
}

void lock_in_memory(ByteRange range) {
    if (mlock(range.data(), range.size()) == 0) {
        return;
    }
    const std::string reason = describe(errno);
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    const std::string allowed =
        limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur >> 10) + " KiB";
    throw Error("The model could not be locked in memory (" + reason + "). The limit RLIMIT_MEMLOCK is " + allowed +
                "; raise it with `ulimit -l unlimited`, or with a memlock line in /etc/security/limits.conf.");
}

bool has_several_memory_nodes() {
    return access("/sys/devices/system/node/node1", F_OK) == 0;
}

}  // namespace parlour
