#include "link.h"

#include <algorithm>
#include <cstring>

namespace emulator {

void Link::put(char* to, const char* from, size_t bytes) { send({to, from, bytes}); }

void Link::put_value(char* to, const void* value, size_t bytes) {
  Packet packet = {to, nullptr, bytes};
  if (bytes > sizeof packet.value) fail("a value of %zu bytes is too long to put", bytes);
  memcpy(&packet.value, value, bytes);
  send(packet);
}

void Link::signal(Signal& signal, bool strong) { send({nullptr, nullptr, 0, 0, &signal, strong}); }

void Link::send(const Packet& packet) {
  flying_.emplace_back(packet).sent.release();
  if (busy_) return;
  busy_ = true;
  start(nic_, {running->place.rank, kNone, kNone, true}, [this] { deliver_all(); });
}

// Half of the time the newest packet goes first, which is the order that does most harm.
std::list<Link::Packet>::iterator Link::choose() {
  const auto chosen = std::prev(flying_.end(), 1 + (draw(2) ? 0 : draw(flying_.size())));
  if (!chosen->strong) return chosen;
  return std::find_if(flying_.begin(), chosen, [](const Packet& earlier) { return !earlier.signal; });
}

void Link::deliver_all() {
  for (; !flying_.empty(); yield()) {
    const auto packet = choose();
    packet->sent.acquire();
    if (packet->signal) {
      packet->signal->ordering.release();
      __atomic_fetch_add(&packet->signal->count, 1, __ATOMIC_RELEASE);
    } else {
      if (packet->from) note_read(packet->from, packet->bytes);
      note_write(packet->to, packet->bytes);
      memcpy(packet->to, packet->from ? packet->from : static_cast<const void*>(&packet->value),
             packet->bytes);
    }
    flying_.erase(packet);
  }
  busy_ = false;
}

}  // namespace emulator
