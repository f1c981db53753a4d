// A stack, and the switch from one to another.
#pragma once
#include <cstddef>

namespace emulator {

class Context {
 public:
  // The calling thread's own.
  Context();
  // A new stack, on which the first switch calls `entry`. That never returns.
  explicit Context(void (*entry)());

  // Leaves this context, which must be the running one, and returns when another switches back.
  void switch_to(Context& next);

 private:
  [[noreturn]] void enter();
  static void begin();
  void finish_switch();

  void* registers_[5] = {};
  void (*entry_)() = nullptr;
  bool begun_ = true;
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
  void* asan_stack_ = nullptr;
  void* tsan_fiber_ = nullptr;
};

}  // namespace emulator
