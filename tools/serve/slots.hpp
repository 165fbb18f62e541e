// Which user has which slot and which service.
#pragma once

#include <chrono>
#include <map>

#include "tools/serve/classifier.hpp"

namespace metaroce::server {

class Slots {
 public:
  using Reply = link::Broker::Reply;

  // Goes on from what the tables hold. A user may have `share` slots. The calls throw os::Error.
  Slots(Tables& tables, uint16_t port, unsigned share);

  // `socket` is set if a slot is granted.
  Reply answer(const link::Broker::Request& request, uid_t user, os::Fd& socket);

  std::optional<Owner> owner_of(uint32_t qp) const;
  // Of the slots that are taken.
  std::vector<Owner> owners() const;

 private:
  struct Group {
    uint64_t name = 0;
    std::chrono::steady_clock::time_point named_at;
  };

  bool is_taken(uint32_t slot) const { return tables_.sockets.find(slot).has_value(); }
  void set(uint32_t key, const Owner& owner);
  void erase_services(const auto& is_void);
  uint64_t group_of(uid_t user);
  std::optional<uint32_t> free_slot(uid_t user, uint32_t first, uint32_t end) const;
  Reply claim(uid_t user, uint32_t first, uint32_t limit, os::Fd& socket);
  int bind(uid_t user, uint32_t service, uint32_t slot);

  Tables& tables_;
  const uint16_t port_;
  const unsigned share_;
  std::map<uint32_t, Owner> owners_;  // A copy of that table.
  std::map<uid_t, Group> groups_;
};

}  // namespace metaroce::server
