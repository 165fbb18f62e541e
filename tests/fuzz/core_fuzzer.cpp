// The two ends of a QP. The fuzzer is both their programs, the clock, and a network that also forges packets.
// The core must stay within its keys, never spin, and complete each work request once.
#include <map>

#include "tests/fuzz/input.hpp"
#include "tests/sim/world.hpp"
#include "transport/metaroce/delay/controller.hpp"

namespace metaroce::fuzz {
namespace {

using namespace protocol;
using namespace std::chrono_literals;
using sim::Region;
using Source = ReceiveQueue::Source;

constexpr uint32_t mtu = 256, region_size = 24 * mtu, region_count = 3, tag_count = 3;

class Ledger final : public sim::Program {
 public:
  using Program::Program;

  void complete(const Completion& completion) override {
    auto& queue = completion.is_receive ? receives : sends;
    const auto found = queue.find(completion.id);
    expect(found != queue.end(), "a completion is doubled");
    expect(completion.is_receive || is_unordered || found == queue.begin(),
           "a request completes out of turn");
    const bool has_data = completion.status == Status::success && completion.operation == Operation::send;
    expect(!has_data || completion.length <= found->second, "a message is longer than its buffer");
    queue.erase(found);
  }

  bool draw(ReceiveWork& work, uint32_t needed) override {
    return Program::draw(work, needed) && receives.emplace(work.id, work.list.length()).second;
  }

  void forget() { sends = receives = {}; }

  std::map<uint64_t, uint64_t> sends, receives;  // The lengths of those that are to complete, by id.
  bool is_unordered = false;
};

struct Flying {
  std::vector<std::byte> bytes;
  wire::Route route;
};

struct Shape {
  bool is_rc;
  uint32_t planes;
  uint16_t first_number;  // MSN and CSN.
};

class End final : Output {
 public:
  End(Input& input, const Time& now, const Shape& shape, uint32_t number)
      : input_(input), now_(now), shape_(shape), connection_(nic_, number, shape.is_rc, {}) {
    if (sim::Random random(input.byte()); input.flag())
      connection_.profile() = sim::test::random_profile(random);
    for (Region*& region : memory_) region = &regions_.add(region_size);
    for (uint32_t tag = 0; tag < tag_count; ++tag) {
      Ledger& ledger = ledgers_.emplace_back(regions_);
      ledger.shared_receives = &shared_;
      Tag& added = connection_.add_tag(tag, ledger, static_cast<Source>(tag));
      added.requester.set_unordered(ledger.is_unordered = input.rarely());
      added.responder.set_unordered(input.rarely());
    }
    connect();
  }

  void post_send() {
    Tag& tag = any_tag();
    if (!connection_.is_connected() || tag.state() == Tag::State::reset) return;
    const uint8_t flags = input_.byte();
    Request request{.id = posted_++,
                    .remote_address = Region::address + 8 * input_.byte(),
                    .remote_key = any_key(),
                    .immediate = region_count,
                    .operation = static_cast<Operation>(input_.below(7)),
                    .fence = flags % 8 == 7,
                    .completion_fence = (flags & 8) != 0};
    request.has_immediate = request.operation <= Operation::read && flags >> 4 >= 12;
    request.invalidates = request.operation == Operation::send && flags >> 4 == 11;
    const auto length = input_.pick<uint32_t>({5, 0, 8, mtu, 700, 3 * mtu, 16 * mtu});
    SendWork& work = tag.requester.prepare() = {request, any_list(is_atomic(request.operation) ? 8 : length)};
    ledgers_[tag.number()].sends[request.id] = work.list.length();
    connection_.post_send(tag, now_);
  }

  void post_receive() {
    Tag& tag = any_tag();
    const ReceiveWork work{posted_++, any_list(input_.pick<uint32_t>({region_size, 0, 5, mtu, 3 * mtu}))};
    if (tag.number() != 0) {
      shared_.push_back(work);
      return connection_.offer_receive(tag);
    }
    ledgers_[0].receives[work.id] = work.list.length();
    tag.responder.receives().prepare() = work;
    connection_.post_receive(tag);
  }

  // All else that a program or a host can do.
  void meddle() {
    Tag& tag = any_tag();
    const bool is_connected = connection_.is_connected();
    switch (input_.below(9)) {
      case 0:
        return connection_.hurry();
      case 1:
        memory_[input_.below(region_count)]->is_mapped ^= true;
        return;
      case 2:
        memory_[input_.below(region_count)]->rights = input_.byte();
        return;
      case 3:
        connection_.attributes().paused ^= true;
        return;
      case 4:
        nic_.rate_hint = input_.byte();
        return is_connected ? connection_.set_local_ports(input_.byte()) : void();
      case 5:
        return tag.fail(Failure::asked);
      case 6:
        ledgers_[tag.number()].forget();
        return tag.reset();
      case 7:
        return is_connected && tag.state() == Tag::State::reset ? start(tag) : void();
      default:
        for (Ledger& ledger : ledgers_) ledger.forget();
        connection_.reset();
        if (!is_connected) connect();
    }
  }

  void receive(const Flying& flying) {
    wire::Packet packet;
    if (wire::parse(flying.bytes, packet) != wire::Drop::none) return;
    wire::Route route = flying.route;
    std::swap(route.path.local, route.path.remote);
    connection_.receive(packet, route, now_, *this);
  }

  // Does all that is due.
  void progress() {
    for (int turns = 0;; ++turns) {
      expect(turns < 1000, "the core spins");
      connection_.acknowledge(*this);
      if (connection_.transmit(now_, *this, 64) != 0) continue;
      if (deadline() > now_) return;
      connection_.expire(now_);
    }
  }

  Time deadline() const { return connection_.deadline(); }

  void check_end() {
    connection_.fail(Failure::asked);
    for (const Ledger& each : ledgers_)
      expect(each.sends.empty() && each.receives.empty(), "a completion is lost");
    const Context& context = connection_.context();
    expect(context.reads_requested == 0 && context.reads_served == 0, "a read is still counted");
  }

  std::deque<Flying> sent;

 private:
  void connect() {
    const uint32_t number = connection_.context().number;
    Peering peering{.peer = 1 - number, .mtu = mtu};
    if (connection_.profile().controller == delay_controller.name) peering.controller = &delay_controller;
    for (uint32_t plane = 0; plane < shape_.planes; ++plane) {
      peering.paths.push_back(sim::Fabric::path(number, peering.peer, plane));
    }
    connection_.attributes() = {.timeout = 20ms,
                                .rnr_retry = input_.pick<uint8_t>({7, 1}),
                                .max_reads = input_.pick<uint8_t>({8, 1})};
    connection_.connect(peering, now_);
    for (Tag* tag : connection_.tags().all()) start(*tag);
  }

  void start(Tag& tag) const {
    tag.responder.start_at({shape_.first_number}, {shape_.first_number});
    tag.requester.start_at({shape_.first_number}, {shape_.first_number});
    tag.start();
  }

  Tag& any_tag() { return *connection_.tags().find(input_.below(tag_count)); }

  uint32_t any_key() {
    const uint8_t choice = input_.byte();
    return choice >= 250 ? 99 : 1 + choice % region_count;
  }

  ScatterList any_list(uint32_t length) {
    ScatterList list;
    for (const uint32_t part : {length / 3, length - length / 3})
      list.add({Region::address, part, any_key()});
    return list;
  }

  Unsealed reserve(const wire::Route& route, uint32_t /*qp*/, size_t size, bool /*is_tracked*/) override {
    next_ = {std::vector<std::byte>(size), route};
    return {next_.bytes};
  }

  Ticket commit() override {
    wire::Packet packet;
    expect(wire::parse(next_.bytes, packet) == wire::Drop::none, "the core has sent no packet");
    if (sent.size() < 200) sent.push_back(std::move(next_));
    return 0;
  }

  Input& input_;
  const Time& now_;
  const Shape shape_;
  Nic nic_;
  sim::Regions regions_;
  std::array<Region*, region_count> memory_{};
  std::deque<Ledger> ledgers_;
  std::deque<ReceiveWork> shared_;
  Connection connection_;
  Flying next_;
  uint64_t posted_ = 0;
};

void carry(End& from, End& to, size_t count) {
  for (; count != 0 && !from.sent.empty(); --count, from.sent.pop_front()) to.receive(from.sent.front());
  to.progress();
}

// Loses, repeats, overtakes with, marks, cuts or alters one packet.
void mistreat(Input& input, End& from, End& to) {
  if (from.sent.empty()) return;
  const auto chosen = from.sent.begin() + input.below(from.sent.size());
  Flying copy = *chosen;
  const uint8_t ways = input.byte();
  if (ways & 1) from.sent.erase(chosen);
  if (ways % 8 == 1) return;
  if (ways & 8) copy.route.ecn = wire::Ecn::congestion;
  if (ways & 16) copy.bytes.resize(1 + input.below(mtu + 80));
  if (ways & 32) input.garble(std::span(copy.bytes).first(std::min<size_t>(copy.bytes.size(), 64)));
  if (ways >= 0xC0) copy.bytes[0] = static_cast<std::byte>(0xC0 + input.below(32));
  to.receive(copy);
}

}  // namespace

void run(Input input) {
  Time now{1h};
  const Shape shape{input.flag(), input.pick({1U, 2U, 3U}), input.pick<uint16_t>({0, 0x7FFE, 0xFFFE})};
  End first(input, now, shape, 0), second(input, now, shape, 1);
  while (!input.empty()) {
    const uint8_t action = input.byte();
    End& end = action & 1 ? first : second;
    End& peer = action & 1 ? second : first;
    const int kind = action >> 4;
    if (kind < 4) {
      end.post_send();
    } else if (kind < 6) {
      end.post_receive();
    } else if (kind < 9) {
      carry(end, peer, input.pick({200, 1, 3}));
      if (kind == 8) carry(peer, end, 200);
    } else if (kind < 13) {
      mistreat(input, end, peer);
    } else if (kind == 13) {
      now += input.pick<Duration>({1us, 60us, 2ms, 30ms, 2s});
    } else if (kind == 14) {
      now = std::clamp(std::min(end.deadline(), peer.deadline()), now, now + 10s);
    } else {
      end.meddle();
    }
    if (action & 2) continue;  // The next action joins this one's batch.
    end.progress();
    peer.progress();
  }
  first.check_end();
  second.check_end();
}

}  // namespace metaroce::fuzz
