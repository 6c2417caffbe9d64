// Tries core/platform.h on its own, so that its Windows half can be run under Wine.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string>

#include "core/error.h"
#include "core/platform.h"

using namespace parlour;

namespace {

void check_mapping(const std::filesystem::path& path) {
    std::string content(3 << 20, 'a');
    content.back() = 'z';
    std::ofstream(path, std::ios::binary) << content;
    const MappedFile file(path);
    prefetch_mapped(file.bytes());
    populate_mapped(file.bytes());
    require(std::ranges::equal(file.bytes(), content), "The mapping differs from the file.");
    release_mapped(file.bytes());
    require(std::ranges::equal(file.bytes(), content), "A released range cannot be read.");
    lock_in_memory(file.bytes().first(1 << 16));
}

void check_missing_file(const std::filesystem::path& path) {
    try {
        const MappedFile file(path);
    } catch (const Error&) {
        return;
    }
    throw Error("A missing file was mapped.");
}

void check_reservation() {
    constexpr size_t size = size_t{8} << 30;
    constexpr size_t part = size_t{1} << 16;
    Reservation reservation(size);
    uint8_t* end = reservation.commit(size - part, part);
    require(std::count(end, end + part, 0) == part, "Committed memory does not start as zeros.");
    end[0] = 7;
    lock_in_memory({end, part});
    require(*reservation.commit(size - part, part) == 7, "Committing again lost what was written.");
}

}  // namespace

int main() {
    try {
        const std::filesystem::path path = u8"Zoë 試験 модель 🦦.gguf";
        check_mapping(path);
        require(std::filesystem::remove(path), "The file is still held.");
        check_missing_file(path);
        check_reservation();
    } catch (const std::exception& error) {
        std::puts(error.what());
        return 1;
    }
    std::puts("Mapping, reserving and locking work.");
}
