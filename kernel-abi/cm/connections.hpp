// The connection manager's protocol. It touches no socket, thread or clock: calls, messages and the time
// go in, and messages, notices and a deadline come out.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>

#include "kernel-abi/cm/message.hpp"

namespace metaroce::cm {

using Time = std::chrono::steady_clock::time_point;

// Where a message goes, or came from. The addresses are GIDs.
struct Peer {
  wire::Address local;
  wire::Address remote;
  uint32_t qp_number = 0;
};

enum class Notice { replied, established, rejected, timed_out, disconnected, time_wait_over };
enum class Admission { admitted, busy, no_listener };

// None of these may call back into Connections.
class Surroundings {
 public:
  virtual ~Surroundings() = default;
  virtual Token new_token() = 0;
  // It may lose, repeat and reorder. A message for a service or a QP that nobody has comes back from it.
  virtual void send(const Peer& peer, const Message& message) = 0;
  // Asks the host of a silent peer. True: it has answered an earlier call that no process has the port.
  virtual bool inquire(const Peer& /*peer*/, Time /*now*/) { return false; }
  virtual Admission admit(Token token, const Peer& peer, const Message& request) = 0;
  virtual void notify(Token token, Notice notice, const Message& cause) = 0;
};

class Connections {
 public:
  // A patient one waits for a silent peer, or a slow program, for ever.
  explicit Connections(Surroundings& surroundings, bool is_patient = false)
      : surroundings_(surroundings), is_patient_(is_patient) {}

  // These fill in the message's type and tokens. False: the connection's state does not allow it.
  Token connect(Peer peer, Message request, Time now);
  bool accept(Token token, Message reply, Time now);
  bool reject(Token token, Message rejection, Time now);
  // The connecting end's QP is ready, or the accepting end's has had data.
  bool establish(Token token, Time now);
  void disconnect(Token token, Time now);
  // Ends it in whatever way its state needs, with no further notice.
  void release(Token token, Time now);

  void receive(const Peer& from, const Message& message, Time now);
  void expire(Time now);
  std::optional<Time> deadline() const;

  size_t size() const { return connections_.size(); }
  // Whether a peer has yet to confirm a disconnection.
  bool disconnecting() const;

 private:
  enum class State {
    requesting,  // Connecting end: it awaits the reply,
    answered,    // and then its own program.
    offered,     // Accepting end: it awaits its own program,
    replying,    // and then `ready`.
    established,
    disconnecting,
    time_wait,
    closed,  // Remembered, to answer what the network still holds.
  };

  struct Connection {
    Token token = 0;
    Token remote = 0;
    Peer peer;
    bool datagram = false;
    bool released = false;
    State state{};
    Message last;  // What it repeats.
    unsigned tries = 0;
    Time since;  // In this state.
    Time deadline;
  };

  Connection* find(Token token);
  void enter(Connection& connection, State state, Time now);
  void arm(Connection& connection, Time deadline);
  void send(Connection& connection, Type type, Message message = {});
  void answer(const Peer& from, const Message& message, Type type, Token token = 0);
  void change(Connection& connection, State state, Notice notice, const Message& cause, Time now);
  void repeat(Connection& connection, Time now);

  bool is_returned_probe(const Message& message);
  void on_bounce(const Peer& from, const Message& request, Time now);
  void on_new_request(const Peer& from, const Message& request, Time now);
  void on_repeat(Connection& connection, const Peer& from, const Message& message);
  void on_reply(Connection& connection, const Peer& from, const Message& reply, Time now);
  void on_end(Connection& connection, Message message, Time now);
  void on_deadline(Connection& connection, Time now);

  Surroundings& surroundings_;
  const bool is_patient_;
  std::map<Token, Connection> connections_;
  std::map<Token, Token> by_requester_;
  std::set<std::pair<Time, Token>> deadlines_;
};

}  // namespace metaroce::cm
