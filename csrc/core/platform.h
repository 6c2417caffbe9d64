// Everything that differs between POSIX and Windows: mapping files, reserving memory and locking it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace parlour {

using ByteRange = std::span<const uint8_t>;

// A whole file, read-only.
class MappedFile {
  public:
    explicit MappedFile(const std::filesystem::path& path);
    ~MappedFile();
    MappedFile(const MappedFile&) = delete;
    MappedFile& operator=(const MappedFile&) = delete;

    ByteRange bytes() const { return bytes_; }

  private:
    ByteRange bytes_;
};

// A range of addresses, in huge pages where the system has them. It costs memory only where it is committed and
// then touched, and it starts as zeros.
class Reservation {
  public:
    explicit Reservation(size_t size);
    ~Reservation();
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;

    uint8_t* commit(size_t offset, size_t size);

  private:
    void* base_;
    size_t base_size_;
    uint8_t* start_;
};

// Starts reading part of a mapped file from the disk.
void prefetch_mapped(ByteRange range);

// Makes part of a mapped file present, in one call instead of a fault per page.
void populate_mapped(ByteRange range);

// Stops counting part of a mapped file as this process's memory. It can still be read.
void release_mapped(ByteRange range);

// Keeps a range in RAM until it is unmapped. A refusal throws an Error that names the limit and how to raise it.
void lock_in_memory(ByteRange range);

bool has_several_memory_nodes();

}  // namespace parlour
