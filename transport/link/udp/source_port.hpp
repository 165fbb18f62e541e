// A socket that packets leave from. It connects to the route that it serves most, which spares the kernel a
// lookup for each datagram. It can still send elsewhere.
#pragma once

#include "transport/link/udp/zero_copy.hpp"
#include "transport/os/fd.hpp"
#include "transport/wire/address.hpp"

namespace metaroce::link {

class SourcePort {
 public:
  SourcePort() = default;
  explicit SourcePort(os::Fd socket);

  explicit operator bool() const { return static_cast<bool>(socket_); }
  int get() const { return socket_.get(); }
  uint16_t number() const { return number_; }
  bool is_connected() const { return is_connected_; }

  // Counts a datagram. Returns whether it may go with no address and no traffic class.
  bool use_for(const wire::Route& route, uint16_t port);
  void disconnect();

  // The size that the kernel cuts datagrams to, unless a control message says otherwise.
  size_t segment_size() const { return segment_size_; }
  bool set_segment_size(size_t size);

  bool send_without_copy(wire::Bytes batch) { return zero_copy_.send(get(), batch); }

 private:
  bool connect(uint16_t port);

  os::Fd socket_;
  uint16_t number_ = 0;
  wire::Route favourite_;
  uint8_t lead_ = 0;  // Of the favourite's datagrams over all others.
  bool is_connected_ = false;
  size_t segment_size_ = 0;
  ZeroCopy zero_copy_;  // What it learns holds for one route.
};

}  // namespace metaroce::link
