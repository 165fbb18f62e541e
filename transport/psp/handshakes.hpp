// Agrees on a pair of associations with a peer, in four flights. Only the side that began sends again.
#pragma once

#include <map>

#include "transport/protection/keying.hpp"
#include "transport/psp/inbounds.hpp"
#include "transport/psp/tls.hpp"

namespace metaroce::psp {

// A host, and what wire::receiver_of says of a QP there.
using PeerName = std::pair<wire::Address, uint32_t>;

struct Agreement {
  PeerName asked;  // It may have been answered by another slot, or by the slot that has a service.
  uint32_t receiver = 0;
  Offer offer{};
  KeyRing::Name key_name{};
};

// What one call of Psp::serve has at hand.
struct Turn {
  core::Time now;
  link::Batcher& output;
  core::Counters& counters;

  void send(const wire::Route& route, wire::Bytes packet) const;
};

class Handshakes {
 public:
  using Complain = std::function<void(const wire::Address&, protection::Mismatch)>;

  Handshakes(unsigned slot, const KeyRing& ring, Inbounds& inbounds, Complain complain)
      : own_qp_(slot << 16), ring_(ring), inbounds_(inbounds), complain_(std::move(complain)) {}

  // Does nothing if one is under way.
  void start(const PeerName& peer, const wire::Route& route, const Turn& turn);
  std::optional<Agreement> receive(const protection::Keying& message, const wire::Route& route,
                                   const Turn& turn);
  // Tells a peer why its packet was dropped.
  void notify(protection::Keying message, const wire::Route& route, const Turn& turn);
  // Repeats and gives up. Returns when it is next due.
  core::Time expire(const Turn& turn);

 private:
  struct Client {
    wire::Route route;
    core::Time give_up_at;
    unsigned refusals = 0;
    uint64_t id = 0;
    std::unique_ptr<Tls> tls;
    protection::Keying::Kind awaited{};
    std::vector<std::byte> sent;
    unsigned repeats = 0;
    core::Time repeat_at;
  };
  struct Server {
    std::unique_ptr<Tls> tls;  // Null once it is done.
    std::vector<std::byte> sent;
    core::Time forget_at;
  };

  void begin(const PeerName& peer, Client& client, const Turn& turn);
  void transmit(Client& client, const Turn& turn);
  std::optional<Agreement> as_client(const protection::Keying& message, const Turn& turn);
  void accept(const protection::Keying& hello, const wire::Route& route, const Turn& turn);
  std::optional<Agreement> finish(const protection::Keying& message, const wire::Route& route,
                                  const Turn& turn);
  bool spend_credit(core::Time now);

  const uint32_t own_qp_;
  const KeyRing& ring_;
  Inbounds& inbounds_;
  const Complain complain_;
  std::map<PeerName, Client> clients_;
  std::map<uint64_t, Server> servers_;
  core::Time credit_from_ = core::Time::min();
};

}  // namespace metaroce::psp
