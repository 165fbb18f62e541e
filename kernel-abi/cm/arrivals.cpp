// What each message does to a connection. Any of them may come late, twice or never.
#include "kernel-abi/cm/connections.hpp"
#include "kernel-abi/cm/timing.hpp"

namespace metaroce::cm {

void Connections::receive(const Peer& from, const Message& message, Time now) {
  if (is_service(from.qp_number)) return on_bounce(from, message, now);
  if (is_returned_probe(message)) return on_end(*find(message.from), message, now);

  const auto requested = by_requester_.find(message.from);
  Connection* const connection =
      find(message.to || requested == by_requester_.end() ? message.to : requested->second);
  if (!connection || (connection->remote && message.from && connection->remote != message.from)) {
    if (message.type == Type::request && message.from && !message.to) on_new_request(from, message, now);
    if (message.type == Type::reply || message.type == Type::disconnect || message.type == Type::probe) {
      answer(from, message, Type::gone);
    }
    return;
  }

  const State state = connection->state;
  // Only an end that was established sends these, so they stand in for a lost `ready`.
  const bool proves_ready =
      message.type == Type::ready || message.type == Type::probe || message.type == Type::disconnect;
  if (state == State::replying && proves_ready) establish(connection->token, now);

  switch (message.type) {
    case Type::request:
      return on_repeat(*connection, from, message);
    case Type::reply:
      if (state == State::requesting) return on_reply(*connection, from, message, now);
      return on_repeat(*connection, from, message);
    case Type::wait:
      if (state == State::requesting || state == State::replying)
        connection->tries = std::min(connection->tries, slowest_try);
      return;
    case Type::ready:
      return;
    case Type::probe:
      answer(from, message, state >= State::time_wait ? Type::gone : Type::alive, connection->token);
      [[fallthrough]];
    case Type::alive:
      if (state == State::established) enter(*connection, State::established, now);
      return;
    case Type::disconnect:
      answer(from, message, Type::gone);
      [[fallthrough]];
    case Type::reject:
    case Type::gone:
      return on_end(*connection, message, now);
  }
}

// The peer's host has no such QP. A probe between two ids of our own differs in that we know both.
bool Connections::is_returned_probe(const Message& message) {
  const Connection* const sender = message.type == Type::probe ? find(message.from) : nullptr;
  return sender && sender->remote == message.to && !find(message.to);
}

void Connections::on_bounce(const Peer& from, const Message& request, Time now) {
  Connection* const connection = find(request.from);
  if (!connection || connection->state != State::requesting || connection->peer.qp_number != from.qp_number)
    return;
  const Message& sent = connection->last;
  const uint32_t exact = service_of(sent.space, sent.destination);
  if (from.qp_number != exact) {
    connection->peer.qp_number = exact;
    surroundings_.send(connection->peer, sent);
  } else if (connection->tries < no_listener_tries) {
    connection->peer.qp_number = wildcard_service_of(sent.space, sent.destination);
  } else {
    change(*connection, State::closed, Notice::rejected, {.reason = Reason::no_listener}, now);
  }
}

void Connections::on_new_request(const Peer& from, const Message& request, Time now) {
  const Token token = surroundings_.new_token();
  switch (surroundings_.admit(token, from, request)) {
    case Admission::busy:
      return answer(from, request, Type::wait);
    case Admission::no_listener:
      return surroundings_.send(from,
                                {.type = Type::reject, .to = request.from, .reason = Reason::no_listener});
    case Admission::admitted:
      connections_[token] = {
          .token = token, .remote = request.from, .peer = from, .datagram = request.datagram != 0};
      by_requester_[request.from] = token;
      enter(connections_[token], State::offered, now);
  }
}

// A request or a reply that was seen before: our answer is late, or was lost.
void Connections::on_repeat(Connection& connection, const Peer& from, const Message& message) {
  const State state = connection.state;
  const Type last = connection.last.type;
  if (state == State::offered || state == State::answered) {
    answer(from, message, Type::wait, connection.token);
  } else if (state == State::established && message.type == Type::reply) {
    answer(from, message, Type::ready, connection.token);
  } else if (state == State::replying || last == Type::reject ||
             (connection.datagram && last == Type::reply)) {
    surroundings_.send(from, connection.last);
  } else if (state >= State::time_wait && !connection.datagram) {
    answer(from, message, Type::gone);
  }
}

void Connections::on_reply(Connection& connection, const Peer& from, const Message& reply, Time now) {
  connection.remote = reply.from;
  connection.peer.qp_number = from.qp_number;
  if (connection.datagram) return change(connection, State::closed, Notice::established, reply, now);
  change(connection, State::answered, Notice::replied, reply, now);
}

void Connections::on_end(Connection& connection, Message message, Time now) {
  if (connection.state < State::established) {
    if (message.type != Type::reject) message.reason = Reason::stale;
    change(connection, State::closed, Notice::rejected, message, now);
  } else if (connection.state < State::time_wait) {
    change(connection, State::time_wait, Notice::disconnected, {}, now);
  }
}

void Connections::answer(const Peer& from, const Message& message, Type type, Token token) {
  surroundings_.send(from, {.type = type, .from = token, .to = message.from});
}

}  // namespace metaroce::cm
