// What the program's calls and the passing of time do to a connection. arrivals.cpp has what messages do.
#include "kernel-abi/cm/connections.hpp"

#include <algorithm>

#include "kernel-abi/cm/timing.hpp"

namespace metaroce::cm {

Token Connections::connect(Peer peer, Message request, Time now) {
  // Most listeners take any address, so that service is tried first.
  peer.qp_number = wildcard_service_of(request.space, request.destination);
  const Token token = surroundings_.new_token();
  Connection& connection =
      connections_[token] = {.token = token, .peer = peer, .datagram = request.datagram != 0};
  enter(connection, State::requesting, now);
  send(connection, Type::request, std::move(request));
  return token;
}

bool Connections::accept(Token token, Message reply, Time now) {
  Connection* const connection = find(token);
  if (!connection || connection->state != State::offered) return false;
  enter(*connection, connection->datagram ? State::closed : State::replying, now);
  send(*connection, Type::reply, std::move(reply));
  return true;
}

bool Connections::reject(Token token, Message rejection, Time now) {
  Connection* const connection = find(token);
  if (!connection || (connection->state != State::offered && connection->state != State::answered))
    return false;
  enter(*connection, State::closed, now);
  send(*connection, Type::reject, std::move(rejection));
  return true;
}

bool Connections::establish(Token token, Time now) {
  Connection* const connection = find(token);
  if (connection && connection->state == State::answered) {
    enter(*connection, State::established, now);
    send(*connection, Type::ready);
  } else if (connection && connection->state == State::replying) {
    change(*connection, State::established, Notice::established, {}, now);
  } else {
    return false;
  }
  return true;
}

void Connections::disconnect(Token token, Time now) {
  Connection* const connection = find(token);
  // An accepting end may have done all its work while `ready` was being lost.
  if (!connection || (connection->state != State::established && connection->state != State::replying))
    return;
  enter(*connection, State::disconnecting, now);
  send(*connection, Type::disconnect);
}

void Connections::release(Token token, Time now) {
  Connection* const connection = find(token);
  if (!connection) return;
  connection->released = true;
  if (connection->state == State::requesting) {
    enter(*connection, State::closed, now);
    send(*connection, Type::reject, {.reason = Reason::timeout});
  }
  reject(token, {.reason = Reason::program}, now);
  disconnect(token, now);
}

void Connections::expire(Time now) {
  for (unsigned left = max_burst; left > 0 && deadline() && *deadline() <= now; --left) {
    on_deadline(connections_.at(deadlines_.begin()->second), now);
  }
}

void Connections::on_deadline(Connection& connection, Time now) {
  // Silence is counted in tries, so a process that was stopped does not blame its peers.
  const unsigned tries = connection.tries;
  switch (connection.state) {
    case State::offered:
    case State::answered:
      if (is_patient_) return arm(connection, now + program_patience);
      [[fallthrough]];
    case State::requesting:
    case State::replying:
      if (is_patient_ || (tries < max_tries && now - connection.since < program_patience))
        return repeat(connection, now);
      change(connection, State::closed, Notice::timed_out, {}, now);
      return send(connection, Type::reject, {.reason = Reason::timeout});
    case State::established:
      if ((tries >= tries_before_inquiry && surroundings_.inquire(connection.peer, now)) ||
          (tries >= probe_tries && !is_patient_)) {
        return change(connection, State::time_wait, Notice::disconnected, {}, now);
      }
      return repeat(connection, now);
    case State::disconnecting:
      if (tries >= disconnect_tries)
        return change(connection, State::time_wait, Notice::disconnected, {}, now);
      return repeat(connection, now);
    case State::time_wait:
      return change(connection, State::closed, Notice::time_wait_over, {}, now);
    case State::closed:
      deadlines_.erase({connection.deadline, connection.token});
      if (const auto entry = by_requester_.find(connection.remote);
          entry != by_requester_.end() && entry->second == connection.token) {
        by_requester_.erase(entry);
      }
      connections_.erase(Token{connection.token});
  }
}

void Connections::repeat(Connection& connection, Time now) {
  // Within an eighth either way, or those that overflowed a queue together would do so every time.
  const Duration usual = retry_interval(++connection.tries);
  const int spread =
      static_cast<int>(connection.token * (2 * connection.tries + 1) * 0x9e3779b97f4a7c15 >> 59);
  arm(connection, now + usual * (112 + spread) / 128);
  if (connection.state == State::established) return send(connection, Type::probe);
  surroundings_.send(connection.peer, connection.last);
}

std::optional<Time> Connections::deadline() const {
  return deadlines_.empty() ? std::nullopt : std::optional(deadlines_.begin()->first);
}

bool Connections::disconnecting() const {
  return std::ranges::any_of(connections_,
                             [](const auto& each) { return each.second.state == State::disconnecting; });
}

Connections::Connection* Connections::find(Token token) {
  const auto found = connections_.find(token);
  return found == connections_.end() ? nullptr : &found->second;
}

void Connections::enter(Connection& connection, State state, Time now) {
  connection.state = state;
  connection.since = now;
  connection.tries = 0;
  Duration wait = retry_interval(0);
  if (state == State::offered || state == State::answered) wait = program_patience;
  if (state == State::established) wait = probe_interval;
  if (state == State::time_wait) wait = time_wait;
  if (state == State::closed) wait = memory;
  arm(connection, now + wait);
}

void Connections::arm(Connection& connection, Time deadline) {
  deadlines_.emplace(deadline, connection.token);
  if (deadline != connection.deadline) deadlines_.erase({connection.deadline, connection.token});
  connection.deadline = deadline;
}

void Connections::send(Connection& connection, Type type, Message message) {
  message.type = type;
  message.from = connection.token;
  message.to = connection.remote;
  message.datagram = connection.datagram;
  connection.last = std::move(message);
  surroundings_.send(connection.peer, connection.last);
}

void Connections::change(Connection& connection, State state, Notice notice, const Message& cause, Time now) {
  enter(connection, state, now);
  if (!connection.released) surroundings_.notify(connection.token, notice, cause);
}

}  // namespace metaroce::cm
