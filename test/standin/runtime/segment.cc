#include "segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <string>

#include "scheduler.h"

namespace standin {
namespace {

// A window past 2^32 bytes, of which few rows are used, must fit a small machine. So a vast segment
// is filled by mapping one tile over and over, and the price is that it cannot be shared.
constexpr size_t kVastBytes = size_t(1) << 30, kTileBytes = 4 << 20;
constexpr size_t kTrailerBytes = 16;

uint64_t inode_of(int file) {
  struct stat status;
  return fstat(file, &status) ? 0 : status.st_ino;
}

char* map_or_fail(void* at, size_t bytes, int flags, int file) {
  void* const mapped = mmap(at, bytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
  if (mapped == MAP_FAILED) emulator::fail("cannot map %zu bytes: %s", bytes, strerror(errno));
  return static_cast<char*>(mapped);
}

}  // namespace

Segment::Segment(int file, size_t bytes)
    : file_(file), bytes_(bytes), data_(map_or_fail(nullptr, bytes + kTrailerBytes, MAP_SHARED, file)) {}

Segment::~Segment() {
  munmap(data_, bytes_ + kTrailerBytes);
  close(file_);
}

std::shared_ptr<Segment> Segment::make(size_t bytes) {
  const int file = memfd_create("epbench-standin", MFD_CLOEXEC);
  if (ftruncate(file, bytes + kTrailerBytes)) emulator::fail("cannot make memory: %s", strerror(errno));
  return std::make_shared<Segment>(file, bytes);
}

std::shared_ptr<Segment> Segment::open(const Name& name) {
  const std::string path = "/proc/" + std::to_string(name.process) + "/fd/" + std::to_string(name.file);
  struct stat status;
  if (stat(path.c_str(), &status) || status.st_ino != name.inode) return nullptr;
  const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  return file < 0 ? nullptr : std::make_shared<Segment>(file, name.bytes);
}

Segment::Name Segment::name() const {
  if (bytes_ >= kVastBytes) emulator::fail("the stand-in cannot share memory of 1 GiB or more");
  return {getpid(), file_, inode_of(file_), bytes_};
}

uint32_t* Segment::importers() const { return reinterpret_cast<uint32_t*>(data_ + (bytes_ + 3) / 4 * 4); }

void Segment::fill(size_t offset, int value, size_t bytes) {
  if (bytes_ >= kVastBytes && bytes >= 2 * kTileBytes) {
    static auto& tiles = *new std::map<int, std::shared_ptr<Segment>>;
    std::shared_ptr<Segment>& tile = tiles[value];
    if (!tile) memset((tile = make(kTileBytes))->data_, value, kTileBytes);
    const size_t head = -offset % getpagesize();
    memset(data_ + offset, value, head);
    for (offset += head, bytes -= head; bytes >= kTileBytes; offset += kTileBytes, bytes -= kTileBytes) {
      map_or_fail(data_ + offset, kTileBytes, MAP_PRIVATE | MAP_FIXED, tile->file_);
    }
  }
  memset(data_ + offset, value, bytes);
}

}  // namespace standin
