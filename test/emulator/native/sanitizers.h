// What the emulator tells the sanitizers. Its own files are compiled WITHOUT them, so that TSan sees
// only the orderings that CUDA and NCCL promise, which are declared here, and none of the scheduler's.
#pragma once
#include <cstddef>

extern "C" {  // null unless that sanitizer is linked in
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* token);
[[gnu::weak]] void __tsan_release(void* token);
[[gnu::weak]] void __tsan_read_range(const void* at, size_t bytes);
[[gnu::weak]] void __tsan_write_range(const void* at, size_t bytes);
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* at, size_t bytes);
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* stack, size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** stack, size_t* bytes);
}

namespace emulator {

// All that a fiber did before it releases happens before all that another does after it acquires.
class Ordering {
 public:
  void release() {
    if (__tsan_release) __tsan_release(&token_);
  }
  void acquire() {
    if (__tsan_acquire) __tsan_acquire(&token_);
  }

 private:
  long token_ = 0;
};

inline void note_read(const void* at, size_t bytes) {
  if (__tsan_read_range) __tsan_read_range(at, bytes);
}

inline void note_write(const void* at, size_t bytes) {
  if (__tsan_write_range) __tsan_write_range(at, bytes);
}

inline void forbid(const void* at, size_t bytes) {
  if (__asan_poison_memory_region) __asan_poison_memory_region(at, bytes);
}

}  // namespace emulator
