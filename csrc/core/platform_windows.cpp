// platform.h for Windows. Paths are wide.
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <system_error>

#include "core/error.h"
#include "core/platform.h"

namespace parlour {
namespace {

std::string describe(DWORD error) {
    return std::system_category().message(static_cast<int>(error));
}

void* address(ByteRange range) {
    return const_cast<uint8_t*>(range.data());
}

[[noreturn]] void refuse_memory(size_t size) {
    const std::string reason = describe(GetLastError());
    throw Error("The system refused " + std::to_string(size >> 20) + " MiB of memory: " + reason);
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
    const HANDLE file = CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                                    OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
    LARGE_INTEGER size{};
    const bool is_open = file != INVALID_HANDLE_VALUE && GetFileSizeEx(file, &size);
    const HANDLE mapping = is_open ? CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr) : nullptr;
    const void* start = mapping ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0) : nullptr;
    const DWORD error = GetLastError();
    if (mapping) {
        CloseHandle(mapping);
    }
    if (file != INVALID_HANDLE_VALUE) {
        CloseHandle(file);
    }
    if (!start) {
        throw Error("The model file cannot be mapped into memory: " + describe(error));
    }
    bytes_ = {static_cast<const uint8_t*>(start), static_cast<size_t>(size.QuadPart)};
}

MappedFile::~MappedFile() {
    UnmapViewOfFile(bytes_.data());
}

Reservation::Reservation(size_t size) : base_size_(size + 1) {
    base_ = VirtualAlloc(nullptr, base_size_, MEM_RESERVE, PAGE_READWRITE);
    if (!base_) {
        refuse_memory(size);
    }
    start_ = static_cast<uint8_t*>(base_);
}

Reservation::~Reservation() {
    VirtualFree(base_, 0, MEM_RELEASE);
}

uint8_t* Reservation::commit(size_t offset, size_t size) {
    if (size > 0 && !VirtualAlloc(start_ + offset, size, MEM_COMMIT, PAGE_READWRITE)) {
        refuse_memory(size);
    }
    return start_ + offset;
}

void prefetch_mapped(ByteRange range) {
    WIN32_MEMORY_RANGE_ENTRY entry{address(range), range.size()};
    PrefetchVirtualMemory(GetCurrentProcess(), 1, &entry, 0);
}

void populate_mapped(ByteRange) {}

// Unlocking a range that is not locked takes it out of the working set.
void release_mapped(ByteRange range) {
    VirtualUnlock(address(range), range.size());
}

// A process can lock no more than its minimum working set, so that has to grow first.
void lock_in_memory(ByteRange range) {
    constexpr size_t margin = size_t{1} << 20;
    const HANDLE process = GetCurrentProcess();
    SIZE_T least = 0;
    SIZE_T most = 0;
    if (!GetProcessWorkingSetSize(process, &least, &most) ||
        !SetProcessWorkingSetSize(process, least + range.size() + margin, most + range.size() + margin) ||
        !VirtualLock(address(range), range.size())) {
        const std::string reason = describe(GetLastError());
        throw Error("The model could not be locked in memory (" + reason + "). The limit is the working set, " +
                    std::to_string(least >> 10) + " KiB; to raise it, close other programs and give this account " +
                    "the right \"Increase a process working set\".");
    }
}

bool has_several_memory_nodes() {
    ULONG highest = 0;
    return GetNumaHighestNodeNumber(&highest) && highest > 0;
}

}  // namespace parlour
