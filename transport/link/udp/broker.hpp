// How a process gets its slots from `metaroce serve`, on a host that several users share.
//
// Each request has a connection of its own, so the service may be restarted between any two.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "transport/os/fd.hpp"

namespace metaroce::link {

// How packets are handed on to a served slot, whose socket has a port of its own.
struct Mailbox {
  uint64_t port : 16 = 0;
  uint64_t secret : 48 = 0;  // Shows that they come from the service, or from the slot's own user.

  bool operator==(const Mailbox&) const = default;
};

class Broker {
 public:
  static constexpr uint32_t version = 1;

  struct Request {
    enum class Kind : uint32_t { join, claim, bind, unbind };

    uint32_t version = Broker::version;
    Kind kind = Kind::join;
    uint32_t slot = 0;  // For a claim, the first that will do.
    uint32_t service = 0;
    uint32_t limit = 0;  // See `claim`.
  };
  // The reply to a claim is followed by a parcel with the socket.
  struct Reply {
    int32_t error = 0;
    uint32_t slot = 0;
    uint32_t share = 0;
    uint32_t had_other_user = 0;
    uint64_t group = 0;
    Mailbox mailbox;
  };
  struct Grant {
    unsigned slot;
    os::Fd socket;
    Mailbox mailbox;
    bool had_other_user;
  };

  // Of the service's socket, and of the rendezvous of one user's processes.
  static std::string name(uint16_t port) { return "metaroce/serve/" + std::to_string(port); }
  static std::string group_name(uint16_t port, uint64_t group) {
    return name(port) + "/" + std::to_string(group);
  }

  // None: no service runs here, nor any process that one has served.
  static std::optional<Broker> find(uint16_t port);

  // These wait a few seconds for a service that is restarting. They throw Error.
  // The name of this user's rendezvous.
  std::string join() const;
  // With `limit` just above `first`, that very slot. Any other limit below the number of slots makes it a
  // wish: it may use only that many 255ths of the port and of the user's share, does not wait, and never
  // throws.
  std::optional<Grant> claim(unsigned limit, unsigned first) const;
  // False: another user has it.
  bool bind(uint32_t service, unsigned slot) const;

  // If the service misses this, the name stays this user's until the slot's owner ends.
  void unbind(uint32_t service, unsigned slot) const noexcept;

 private:
  explicit Broker(uint16_t port) : port_(port) {}

  enum class Wait { no, for_restart };
  Reply ask(const Request& request, Wait wait, os::Fd* socket = nullptr) const;

  uint16_t port_;
};

}  // namespace metaroce::link
