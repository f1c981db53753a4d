#include "driver.h"

#include <signal.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "stream.h"

namespace standin {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint64_t kStepsPerTurn = 4096;
// How often kernels that wait for the host, or for another process, look again.
constexpr std::chrono::microseconds kNap(200);
constexpr std::chrono::milliseconds kStarved(500);

// First come, first served: a plain mutex would let the device thread keep it for ever.
class Turns {
 public:
  void lock() {
    std::unique_lock guard(mutex_);
    const uint64_t ticket = issued_++;
    next_.wait(guard, [&] { return served_ == ticket; });
  }
  void unlock() {
    const std::lock_guard guard(mutex_);
    served_++;
    next_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable next_;
  uint64_t issued_ = 0, served_ = 0;
};

struct Waiter {
  const std::function<bool()>& done;
  std::condition_variable_any wake = {};
};

struct Driver {
  Turns turns;
  std::condition_variable_any work_queued;
  std::set<Waiter*> waiters;
  std::deque<Device> devices;
  int injection_calls = 0;
};

thread_local int current_index = 0;
thread_local cudaError_t last_error = cudaSuccess;

void report_starved_blocks(Driver& driver, Clock::duration napped) {
  static std::vector<Clock::duration> starved(driver.devices.size());
  for (const Device& device : driver.devices) {
    Clock::duration& total = starved[device.index];
    const bool was_reported = total > kStarved;
    total = device.sms.waiting && !device.sticky ? total + napped : Clock::duration::zero();
    if (total > kStarved && !was_reported) {
      violation("device %d hangs: its resident blocks wait, and leave no room for the rest", device.index);
    }
  }
}

void run_devices(Driver& driver) {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // Go's handlers cannot run on a fiber
  for (std::unique_lock turn(driver.turns);;) {
    const bool more = emulator::run(kStepsPerTurn);
    for (Waiter* waiter : driver.waiters) {
      if (waiter->done()) waiter->wake.notify_one();
    }
    if (more) {
      turn.unlock(), turn.lock();
    } else if (emulator::has_sleepers()) {
      const Clock::time_point before = Clock::now();
      driver.work_queued.wait_for(turn, kNap);
      const Clock::duration napped = Clock::now() - before;
      emulator::pass_time(std::chrono::nanoseconds(napped).count());
      report_starved_blocks(driver, napped);
    } else {
      driver.work_queued.wait(turn);
    }
  }
}

Driver& driver() {
  static Driver& one = []() -> Driver& {
    Driver& made = *new Driver;
    for (int i = 0; i < settings().gpus; i++)
      made.devices.push_back({i, emulator::Multiprocessors(settings().sms)});
    emulator::seed_schedule(settings().seed, settings().gpus, emulator::kNone);
    std::thread(run_devices, std::ref(made)).detach();
    return made;
  }();
  return one;
}

cudaError_t attempt(const char* name, const std::function<void()>& body) {
  try {
    body();
    return cudaSuccess;
  } catch (const Refusal& refusal) {
    if (refusal.why) log("refused %s: %s", name, refusal.why);
    return refusal.code;
  }
}

cudaError_t sticky_error() { return devices().empty() ? cudaSuccess : current_device().sticky; }

}  // namespace

void Device::fault(cudaError_t code) {
  if (sticky) return;
  sticky = code;
  emulator::halt_kernels(index);
}

std::deque<Device>& devices() { return driver().devices; }

Device& device_at(int index) {
  require(!devices().empty(), cudaErrorNoDevice, nullptr);
  require(index >= 0 && index < settings().gpus, cudaErrorInvalidDevice, "there is no such device");
  return devices()[index];
}

Device& current_device() { return device_at(current_index); }
void set_current_device(int index) { current_index = device_at(index).index; }
bool can_reach(int device, int peer) {
  return device / settings().peer_group == peer / settings().peer_group;
}

Lock::Lock() { driver().turns.lock(); }

Lock::~Lock() {
  if (emulator::has_ready()) driver().work_queued.notify_one();
  driver().turns.unlock();
}

void wait_until(const std::function<bool()>& done) {
  if (done()) return;
  Waiter waiter = {done};
  driver().waiters.insert(&waiter);
  driver().work_queued.notify_one();
  waiter.wake.wait(driver().turns, done);
  driver().waiters.erase(&waiter);
}

void synchronize_device() {
  forbid_during_capture();
  const Device& device = current_device();
  wait_until([&] { return device.unfinished_work == 0 || device.sticky; });
}

bool is_injected(const char* call) {
  log("call %s %d", call, current_index);
  const Injection& injection = settings().injection;
  if (injection.call != call || (injection.device >= 0 && injection.device != current_index)) return false;
  if (++driver().injection_calls != injection.nth) return false;
  log("injected %s", call);
  return true;
}

cudaError_t cuda_call(const char* name, Purpose purpose, const std::function<void()>& body) {
  const Lock lock;
  const bool injected = is_injected(name);
  if (injected && settings().injection.sticks) current_device().fault(cudaErrorLaunchFailure);
  cudaError_t code = injected ? cudaErrorUnknown : cudaSuccess;
  if (purpose == kGivesBack || !(code || sticky_error())) {
    const cudaError_t own = attempt(name, body);
    if (!code) code = own;
  }
  if (sticky_error()) code = sticky_error();
  if (code == cudaSuccess || code == cudaErrorNotReady) return code;
  spoil_capture();
  return last_error = code;
}

}  // namespace standin

cudaError_t cudaGetLastError() {
  const standin::Lock lock;
  return std::exchange(standin::last_error, standin::sticky_error());
}

#define STANDIN_NAME(name, number, text) \
  case name:                             \
    return #name;
#define STANDIN_TEXT(name, number, text) \
  case name:                             \
    return text;

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) { STANDIN_CUDA_ERRORS(STANDIN_NAME) }
  return "unknown";
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) { STANDIN_CUDA_ERRORS(STANDIN_TEXT) }
  return "unknown";
}
