// Two ends under a virtual clock, over a network that loses, repeats and reorders.
#include "kernel-abi/cm/connections.hpp"

#include <random>

#include "kernel-abi/cm/timing.hpp"
#include "tests/support/catch.hpp"

using namespace metaroce;
using namespace metaroce::cm;
using namespace std::chrono_literals;
using Notices = std::vector<Notice>;

namespace {

struct World;

struct End final : Surroundings {
  End(World& world, uint32_t qp_number) : world(world), qp_number(qp_number) {}
  bool inquire(const Peer&, Time) override { return hears_icmp; }
  Token new_token() override { return qp_number * 1000000ULL + ++tokens; }
  void send(const Peer& peer, const Message& message) override;
  Admission admit(Token token, const Peer&, const Message&) override {
    if (admission == Admission::admitted) requests.push_back(token);
    return admission;
  }
  void notify(Token token, Notice notice, const Message& message) override {
    notices[token].push_back(notice);
    cause = message;
  }

  World& world;
  uint32_t qp_number;
  unsigned tokens = 0;
  bool alive = true;
  bool has_neighbour = false;  // Another process of its host, which answers for it once it is dead.
  bool hears_icmp = false;
  Admission admission = Admission::admitted;
  std::vector<Token> requests;
  std::map<Token, Notices> notices;
  Message cause;
  Connections connections{*this};
};

struct World {
  struct Packet {
    End* to;
    uint32_t from;
    Message message;
  };

  const Endpoint destination{*wire::Address::parse("10.0.0.2"), 7471};
  uint32_t service = wildcard_service_of(Space::tcp, destination);
  Time now = Time{} + 1h;
  std::mt19937 random{1};
  unsigned chaos_percent = 0;
  std::multiset<Type> to_lose;
  std::multimap<Time, Packet> in_flight;
  End client{*this, 1};
  End server{*this, 2};

  void carry(End& from, uint32_t qp_number, const Message& message) {
    if (const auto doomed = to_lose.find(message.type); doomed != to_lose.end())
      return void(to_lose.erase(doomed));
    End& other = &from == &client ? server : client;
    const bool bounces = other.alive ? is_service(qp_number) && qp_number != service : other.has_neighbour;
    const auto by_chance = [&] { return random() % 100 < chaos_percent; };
    for (int copies = !by_chance() + by_chance(); copies > 0; --copies) {
      in_flight.emplace(
          now + (by_chance() ? random() % 300 : 1) * 1ms,
          bounces ? Packet{&from, qp_number, message} : Packet{&other, from.qp_number, message});
    }
  }

  void run(Duration duration) {
    for (const Time end = now + duration; now < end; now += 5ms) {
      while (!in_flight.empty() && in_flight.begin()->first <= now) {
        const Packet packet = in_flight.extract(in_flight.begin()).mapped();
        if (packet.to->alive) packet.to->connections.receive({.qp_number = packet.from}, packet.message, now);
      }
      for (End* each : {&client, &server}) {
        if (each->alive) each->connections.expire(now);
      }
    }
  }

  Token request(bool datagram = false) {
    const Token token =
        client.connections.connect({}, {.datagram = datagram, .destination = destination}, now);
    run(500ms);
    return token;
  }

  // Up to the point where the client has the reply.
  std::pair<Token, Token> answer() {
    const Token token = request();
    REQUIRE(server.connections.accept(server.requests.at(0), {.private_data = {42}}, now));
    run(500ms);
    return {token, server.requests[0]};
  }

  std::pair<Token, Token> connect() {
    const auto tokens = answer();
    REQUIRE(client.connections.establish(tokens.first, now));
    run(2s);
    return tokens;
  }
};

void End::send(const Peer& peer, const Message& message) {
  world.carry(*this, peer.qp_number, *decode(encode(message)));
}

const Notices client_life{Notice::replied, Notice::disconnected, Notice::time_wait_over};
const Notices server_life{Notice::established, Notice::disconnected, Notice::time_wait_over};

}  // namespace

TEST_CASE_METHOD(World, "a connection is made and ended, whichever message is lost") {
  const Type lost = GENERATE(Type::request, Type::reply, Type::ready, Type::disconnect, Type::gone);
  to_lose = {lost, lost};
  const auto [ours, theirs] = connect();
  CHECK(client.cause.private_data == std::vector<uint8_t>{42});
  server.connections.disconnect(theirs, now);
  run(2s);
  CHECK(to_lose.empty());
  CHECK(client.notices[ours] == client_life);
  CHECK(server.notices[theirs] == server_life);
  run(memory);
  CHECK(client.connections.size() + server.connections.size() == 0);
  CHECK(!client.connections.deadline());
}

TEST_CASE_METHOD(World, "each of many connections happens exactly once in chaos") {
  random.seed(GENERATE(1, 2, 3));
  chaos_percent = 25;
  service = service_of(Space::tcp, destination);
  std::vector<Token> tokens(200);
  for (Token& token : tokens) token = client.connections.connect({}, {.destination = destination}, now);
  for (int step = 0; step < 300; ++step) {
    run(100ms);
    for (const Token token : server.requests) server.connections.accept(token, {}, now);
    for (const Token token : tokens) client.connections.establish(token, now);
  }
  REQUIRE(server.requests.size() == tokens.size());
  for (const Token token : tokens) CHECK(client.notices[token] == Notices{Notice::replied});
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (i % 3 != 0) client.connections.disconnect(tokens[i], now);
    if (i % 3 != 1) server.connections.disconnect(server.requests[i], now);
  }
  run(20s);
  for (const Token token : tokens) client.connections.disconnect(token, now);
  run(40s);
  for (const Token token : tokens) CHECK(client.notices[token] == client_life);
  for (const Token token : server.requests) CHECK(server.notices[token] == server_life);
  CHECK(client.connections.size() + server.connections.size() == 0);
}

TEST_CASE_METHOD(World, "a disconnection stands in for a lost ready") {
  const auto [ours, theirs] = answer();
  to_lose = {Type::ready};
  client.connections.establish(ours, now);
  client.connections.disconnect(ours, now);
  run(2s);
  CHECK(server.notices[theirs] == server_life);
}

TEST_CASE_METHOD(World, "a lost rejection is repeated though its id is gone") {
  const Token ours = request();
  to_lose = {Type::reject};
  CHECK(server.connections.reject(server.requests.at(0), {.reason = Reason::program, .private_data = {7}},
                                  now));
  server.connections.release(server.requests[0], now);
  run(2s);
  CHECK(server.requests.size() == 1);
  CHECK(client.notices[ours] == Notices{Notice::rejected});
  CHECK(client.cause.private_data == std::vector<uint8_t>{7});
}

TEST_CASE_METHOD(World, "with no listener a request is rejected") {
  SECTION("by the host") { service = 0; }
  SECTION("by another listener on its service") { server.admission = Admission::no_listener; }
  const Token ours = request();
  run(1s);
  CHECK(client.notices[ours] == Notices{Notice::rejected});
  CHECK(client.cause.reason == Reason::no_listener);
  CHECK(server.connections.size() == 0);
}

TEST_CASE_METHOD(World, "a listener that comes a moment late is found") {
  const uint32_t late = GENERATE(true, false) ? service : service_of(Space::tcp, destination);
  service = 0;
  request();
  service = late;
  run(1s);
  CHECK(server.requests.size() == 1);
  CHECK(client.notices.empty());
}

TEST_CASE_METHOD(World, "a silent host is given up") {
  server.alive = false;
  const Token ours = request();
  run(9s);
  CHECK(client.notices.empty());
  run(3s);
  CHECK(client.notices[ours] == Notices{Notice::timed_out});
}

TEST_CASE_METHOD(World, "many requests are repeated a few at a time") {
  server.alive = false;
  for (int i = 0; i < 1000; ++i) client.connections.connect({}, {.destination = destination}, now);
  run(3s);
  for (int step = 0; step < 200; ++step) {
    run(5ms);
    CHECK(in_flight.size() <= max_burst);
  }
  run(10s);
  CHECK(client.notices.size() == 1000);
}

TEST_CASE_METHOD(World, "a slow program is waited for, but not for ever") {
  server.admission = GENERATE(Admission::admitted, Admission::busy);
  const Token ours = request();
  run(50s);
  CHECK(client.notices.empty());
  SECTION("it accepts") {
    server.admission = Admission::admitted;
    run(1s);
    CHECK(server.connections.accept(server.requests.at(0), {}, now));
    run(1s);
    CHECK(client.notices[ours] == Notices{Notice::replied});
  }
  SECTION("it never does") {
    run(30s);
    CHECK(client.notices[ours].size() == 1);
    CHECK(client.connections.size() + server.connections.size() == 0);
  }
}

TEST_CASE_METHOD(World, "a request that was withdrawn cannot be accepted") {
  client.connections.release(request(), now);
  run(1s);
  CHECK(client.notices.empty());
  CHECK(!server.connections.accept(server.requests.at(0), {}, now));
}

TEST_CASE_METHOD(World, "the connecting end may turn down the reply") {
  const auto [ours, theirs] = answer();
  to_lose = {Type::reject};
  client.connections.release(ours, now);
  run(2s);
  CHECK(server.notices[theirs] == Notices{Notice::rejected});
}

TEST_CASE_METHOD(World, "an idle connection lasts until its peer vanishes") {
  const auto [ours, theirs] = connect();
  run(5min);
  CHECK(client.notices[ours] == Notices{Notice::replied});
  SECTION("in silence") {
    server.alive = false;
    run(13s);
    CHECK(client.notices[ours] == Notices{Notice::replied});
    run(5s);
  }
  SECTION("and its host says so") {
    server.alive = false;
    (GENERATE(true, false) ? server.has_neighbour : client.hears_icmp) = true;
    run(1500ms);
    CHECK(client.notices[ours].at(1) == Notice::disconnected);
    run(2s);
  }
  SECTION("and another process takes its QP number") {
    std::destroy_at(&server.connections);
    std::construct_at(&server.connections, server);
    run(7s);
  }
  CHECK(client.notices[ours] == client_life);
}

TEST_CASE_METHOD(World, "patient ends outlast a pause at any step") {
  for (End* each : {&client, &server}) {
    std::destroy_at(&each->connections);
    std::construct_at(&each->connections, *each, true);
  }
  const auto pause = [&] {
    for (End* each : {&server, &client}) {
      each->alive = false;
      run(3min);
      each->alive = true;
      run(1s);
    }
  };
  const Token ours = client.connections.connect({}, {.destination = destination}, now);
  pause();
  REQUIRE(server.connections.accept(server.requests.at(0), {}, now));
  pause();
  REQUIRE(client.connections.establish(ours, now));
  pause();
  CHECK(client.notices[ours] == Notices{Notice::replied});
  CHECK(server.notices[server.requests[0]] == Notices{Notice::established});
}

TEST_CASE_METHOD(World, "a message with the wrong tokens ends nothing") {
  const auto [ours, theirs] = connect();
  for (const Type type : {Type::disconnect, Type::reject, Type::gone}) {
    client.connections.receive({}, {.type = type, .from = theirs + 1, .to = ours}, now);
    client.connections.receive({}, {.type = type, .from = theirs, .to = ours + 1}, now);
  }
  CHECK(client.notices[ours] == Notices{Notice::replied});
}

TEST_CASE_METHOD(World, "looking up a UD QP takes one reply, repeated if need be") {
  const Token ours = request(true);
  to_lose = {Type::reply};
  CHECK(server.connections.accept(server.requests.at(0), {.offer = {.qp_number = 99}}, now));
  run(20s);
  CHECK(client.notices[ours] == Notices{Notice::established});
  CHECK(client.cause.offer.qp_number == 99);
  CHECK(server.notices.empty());
}
