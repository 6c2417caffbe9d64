// Scratch memory that is aligned for vectors and only ever grows.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace parlour {

class Buffer {
  public:
    // Room for `count` values. Growing loses what the buffer held.
    template <class Value>
    Value* reserve(size_t count) {
        if (count * sizeof(Value) > size_) {
            size_ = 0;
            data_.reset();
            data_.reset(::operator new(count * sizeof(Value), alignment));
            size_ = count * sizeof(Value);
        }
        return static_cast<Value*>(data_.get());
    }

  private:
    static constexpr std::align_val_t alignment{64};
    struct Free {
        void operator()(void* data) const { ::operator delete(data, alignment); }
    };
    std::unique_ptr<void, Free> data_;
    size_t size_ = 0;
};

}  // namespace parlour
