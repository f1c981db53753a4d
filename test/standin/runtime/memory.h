// Device addresses. The host cannot touch them: they are reserved and unreadable, and only the
// stand-in knows where their bytes lie.
#pragma once
#include <memory>

#include "driver.h"
#include "segment.h"

namespace standin {

struct Allocation {
  enum Kind { kDevice, kPinned, kImported, kNccl, kNcclPeer };
  Kind kind;
  int device;
  std::shared_ptr<Segment> segment;
  size_t bytes;
  char* address = nullptr;
  bool mapped_for_kernels = true, freed = false;
  int windows = 0;  // that are registered on it
};

// An address, resolved.
struct Span {
  std::shared_ptr<Allocation> allocation;
  size_t offset = 0;

  explicit operator bool() const { return allocation != nullptr; }
  char* data() const { return allocation->segment->data() + offset; }
};

// Empty unless all the bytes lie in one live allocation.
Span resolve(const void* address, size_t bytes);

// New memory of the current device, full of rubbish.
void* allocate(Allocation::Kind kind, size_t bytes);
// Gives the current device an address for memory that exists.
void* map_segment(Allocation::Kind kind, std::shared_ptr<Segment> segment, size_t bytes);
Allocation& allocation_at(void* address, Allocation::Kind kind);
void release(Allocation& allocation);

bool kernels_can_use(const Device& device, const Allocation& allocation);

}  // namespace standin
