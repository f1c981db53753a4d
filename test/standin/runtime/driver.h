// What all of the stand-in's calls share: one lock, the devices, and the thread that runs their work.
#pragma once
#include <cuda_runtime.h>

#include <deque>
#include <functional>
#include <set>
#include <vector>

#include "grid.h"
#include "settings.h"

namespace standin {

struct Queue;

struct Device {
  int index;
  emulator::Multiprocessors sms;
  uint64_t used_bytes = 0;
  std::set<int> enabled_peers = {};
  std::set<const void*> loaded_kernels = {};
  std::vector<Queue*> queues = {};
  int streams_made = 0, unfinished_work = 0;
  int uncaptured_nccl_groups = 0;  // that have not ended
  cudaError_t sticky = cudaSuccess;

  // As on a GPU, the error lasts, and the device's kernels end where they stand.
  void fault(cudaError_t code);
};

std::deque<Device>& devices();
Device& device_at(int index);
// Each thread has its own, which starts as device 0.
Device& current_device();
void set_current_device(int index);
bool can_reach(int device, int peer);

// Holds the lock. The devices' work runs only while no call does.
class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
};

// Lets the devices work until done() holds.
void wait_until(const std::function<bool()>& done);

// For the calls that may wait for all of a device's streams, as the stand-in's always do.
void synchronize_device();

// Ends the call that is running.
struct Refusal {
  cudaError_t code;
  const char* why;
};

inline void require(bool holds, cudaError_t code, const char* why) {
  if (!holds) throw Refusal{code, why};
}

// Logs a call, and says whether it is the one that must fail.
bool is_injected(const char* call);

// A call that gives something back does so even when it reports a failure, since its caller can do no more.
enum Purpose { kOther, kGivesBack };

cudaError_t cuda_call(const char* name, Purpose purpose, const std::function<void()>& body);

// The live objects of one kind. The log shows them come and go, which is how tests find leaks.
template <class Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Object* add(Object* object) {
    log("made %s", kind_);
    return *live_.insert(object).first;
  }

  bool has(Object* object) const { return live_.count(object); }

  Object& at(Object* object) const {
    require(has(object), cudaErrorInvalidResourceHandle, "the handle is null, stale or made up");
    return *object;
  }

  // The object stays, so that queued work may still use it and no later one gets its address.
  Object& remove(Object* object) {
    live_.erase(&at(object));
    log("freed %s", kind_);
    return *object;
  }

 private:
  const char* const kind_;
  std::set<Object*> live_;
};

}  // namespace standin
