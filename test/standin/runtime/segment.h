// Memory that another process can map: the bytes behind device memory, and NCCL's meeting place.
#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>

namespace standin {

class Segment {
 public:
  struct Name {
    int32_t process, file;
    uint64_t inode, bytes;
  };

  // Filled with zeros.
  static std::shared_ptr<Segment> make(size_t bytes);
  // Null if it has gone.
  static std::shared_ptr<Segment> open(const Name& name);

  Segment(int file, size_t bytes);
  Segment(const Segment&) = delete;
  ~Segment();

  char* data() const { return data_; }
  Name name() const;
  // How many have opened it through CUDA's IPC, and not closed it.
  uint32_t* importers() const;

  // In a vast segment, this takes no memory until the bytes are written again.
  void fill(size_t offset, int value, size_t bytes);

 private:
  const int file_;
  const size_t bytes_;
  char* data_;
};

}  // namespace standin
