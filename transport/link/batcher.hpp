// Gathers packets into batches: those in a row with one destination and one size, or a shorter last one.
#pragma once

#include "transport/link/transmitter.hpp"

namespace metaroce::link {

class Batcher {
 public:
  explicit Batcher(Transmitter& link) : link_(link) {}

  bool continues(const Destination& to) const { return used_ != 0 && to == to_; }

  // Room for one packet, which is sent only if `commit` follows.
  std::span<std::byte> reserve(const Destination& to, size_t size) {
    if (!continues(to) || size > stride_) {
      close();
      to_ = to;
      stride_ = size;
      buffer_ = link_.take(to, size);
    }
    reserved_ = size;
    return buffer_.bytes.subspan(used_, size);
  }

  // Returns the buffer's ticket.
  uint32_t commit() {
    used_ += reserved_;
    if (reserved_ < stride_ || used_ + stride_ > buffer_.bytes.size()) close();
    return buffer_.ticket;
  }

  void flush() {
    close();
    link_.flush();
  }

 private:
  void close() {
    if (used_ != 0) link_.send({to_.route, buffer_.bytes.first(used_), stride_});
    used_ = 0;
  }

  Transmitter& link_;
  Destination to_;
  Buffer buffer_;
  size_t stride_ = 0;
  size_t used_ = 0;
  size_t reserved_ = 0;
};

}  // namespace metaroce::link
