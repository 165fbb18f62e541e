#include <fcntl.h>
#include <linux/capability.h>
#include <sys/syscall.h>

#include <list>
#include <map>
#include <set>

#include "tests/link/support.hpp"
#include "transport/os/borrow.hpp"
#include "transport/os/system.hpp"
#include "transport/os/unix_socket.hpp"

namespace metaroce::link::test {
namespace {

// Members are processes that tell the test which slot they took, and then which packets they get.
class Host {
 public:
  using Setup = std::function<void(PortGroup&, unsigned slot)>;

  Host() { REQUIRE(pipe2(news_.data(), O_CLOEXEC) == 0); }
  ~Host() { std::ranges::for_each(news_, close); }

  Child& start(const Setup& setup = nullptr) {
    return members_.emplace_back([&] { return serve(setup); });
  }
  unsigned join(const Setup& setup = nullptr) {
    Child& member = start(setup);
    const unsigned slot = next_slot();
    by_slot[slot] = &member;
    return slot;
  }
  unsigned next_slot() const {
    unsigned slot = 0;
    REQUIRE(readable(news_[0]));
    REQUIRE(read(news_[0], &slot, sizeof slot) == sizeof slot);
    return slot;
  }
  void send(uint32_t qp, uint8_t opcode = write_opcode) const {
    send_raw(sender_.get(), port, packet(qp, 32, 0, opcode));
  }
  unsigned who_gets(uint32_t qp, uint8_t opcode = write_opcode) const {
    send(qp, opcode);
    return next_slot();
  }

  const uint16_t port = free_port();
  std::map<unsigned, Child*> by_slot;

 private:
  int serve(const Setup& setup) const {
    PortGroup group(port);
    const Slot slot = group.claim().value();
    if (setup) setup(group, slot.index);
    for (bool tell = true;;) {
      if (tell && write(news_[1], &slot.index, sizeof slot.index) < 0) return 1;
      std::array<pollfd, 2> polled{{{group.rendezvous(), POLLIN}, {slot.socket, POLLIN}}};
      poll(polled.data(), polled.size(), -1);
      group.admit();
      tell = recv(slot.socket, nullptr, 0, MSG_DONTWAIT) >= 0;
    }
  }

  std::array<int, 2> news_{};
  os::Fd sender_ = open_udp_socket();
  std::list<Child> members_;
};

os::Error refusal(uint16_t port) {
  try {
    PortGroup(port).claim();
  } catch (const os::Error& error) {
    return error;
  }
  return {0, "none"};
}

bool says(const os::Error& error, const std::string& words) {
  const std::string line = error.what();
  UNSCOPED_INFO(line);
  return line.find(words) != std::string::npos && line.find('\n') == std::string::npos;
}

TEST_CASE("128 processes that start at once share a port") {
  Host host;
  for (int i = 0; i < 128; ++i) host.start();
  std::set<unsigned> slots;
  for (int i = 0; i < 128; ++i) slots.insert(host.next_slot());
  REQUIRE(slots.size() == 128);
  for (unsigned slot = 0; slot < 128; ++slot) CHECK(host.who_gets(slot << 16 | 0x1234) == slot);
}

TEST_CASE("Every slot can be claimed, and then no more") {
  PortGroup group(free_port());
  const os::Fd sender = open_udp_socket();
  REQUIRE(group.claim(1));
  REQUIRE(!group.claim(1));
  for (unsigned index = 1; index < max_slots; ++index) {
    const Slot slot = group.claim().value();
    REQUIRE(slot.index == index);
    send_raw(sender.get(), group.port(), packet(index << 16, 32, 0, control_opcode));
    REQUIRE(readable(slot.socket));
  }
  CHECK(!group.claim());
  CHECK(group.statuses().size() == max_slots);
}

TEST_CASE("Killing members, the founder too, moves nobody else") {
  Host host;
  for (unsigned slot = 0; slot < 5; ++slot) REQUIRE(host.join() == slot);
  for (const unsigned slot : {0, 2}) host.by_slot[slot]->kill();
  host.send(0);  // Waits in the socket of slot 0, whose next owner must not see it.
  for (const unsigned slot : {1, 3, 4}) CHECK(host.who_gets(slot << 16) == slot);

  for (const unsigned slot : {0, 2, 5}) CHECK(host.join() == slot);
  for (unsigned slot = 6; slot-- > 0;) CHECK(host.who_gets(slot << 16) == slot);

  for (const auto& [slot, member] : host.by_slot) member->kill();
  CHECK(host.join() == 0);
  CHECK(host.who_gets(0) == 0);
}

TEST_CASE("A member may be killed at any moment of joining") {
  Host host;
  host.join();
  std::minstd_rand random;
  for (int round = 0; round < 150; ++round) {
    const Child victim([&] {
      for (;;) {
        PortGroup group(host.port);
        for (int i = 0; i <= round / 4; ++i)
          group.bind_service(wire::service_bit | i, group.claim().value().index);
      }
      return 0;
    });
    usleep(random() % 8000);
  }
  for (unsigned slot = 1; slot < 42; ++slot) REQUIRE(host.join() == slot);
  for (unsigned slot = 0; slot < 42; ++slot) CHECK(host.who_gets(slot << 16) == slot);
}

TEST_CASE("A member may be stopped at any moment of joining, binding or leaving") {
  Host host;
  host.join();
  std::minstd_rand random;
  std::list<Child> stopped;
  for (uint32_t round = 0; round < 40; ++round) {
    const Child& victim = stopped.emplace_back([&] {
      for (;;) {
        PortGroup group(host.port);
        group.bind_service(wire::service_bit | (1000 + round), group.claim().value().index);
      }
      return 0;
    });
    usleep(random() % 4000);
    victim.stop();
    const unsigned slot = host.join([&](PortGroup& group, unsigned own) { group.bind_service(round, own); });
    REQUIRE(host.who_gets(wire::service_bit | round, control_opcode) == slot);
  }
  for (const auto& [slot, member] : host.by_slot) CHECK(host.who_gets(slot << 16) == slot);
}

// Yama lets a process borrow from its children, so in these tests the newcomer is the test itself.
bool can_borrow() {
  const os::Fd own = open_udp_socket();
  const std::string topic = "metaroce/test/" + std::to_string(os::inode_of(own.get())) + '/';
  const os::Fd offer = os::offer_socket(topic, own.get());
  if (os::borrow_socket(topic, [](os::Fd) { return true; })) return true;
  WARN("This kernel or container lets no descriptor be borrowed.");
  return false;
}

TEST_CASE("A newcomer joins while all members are stopped, and outlives them") {
  if (!can_borrow()) return;
  Host host;
  for (int i = 0; i < 2; ++i) host.join();
  for (const auto& [index, member] : host.by_slot) member->stop();
  PortGroup group(host.port);
  const Slot slot = group.claim().value();
  CHECK(slot.index == 2);
  for (const auto& [index, member] : host.by_slot) member->kill();
  host.send(2 << 16);
  CHECK(readable(slot.socket));
}

TEST_CASE("A lone member may be stopped at any moment of founding or ending its group") {
  if (!can_borrow()) return;
  const uint16_t port = free_port();
  const os::Fd sender = open_udp_socket();
  std::minstd_rand random;
  for (int round = 0; round < 20; ++round) {
    const Child victim([&] {
      for (;;) PortGroup(port).claim();
      return 0;
    });
    usleep(2000 + random() % 2000);
    victim.stop();
    PortGroup group(port);
    const Slot slot = group.claim().value();
    send_raw(sender.get(), port, packet(slot.index << 16));
    REQUIRE(readable(slot.socket));
  }
}

TEST_CASE("Where nothing may be borrowed, a member must run to let a newcomer in") {
  Host host;
  const auto shy = [](PortGroup&, unsigned) { prctl(PR_SET_DUMPABLE, 0); };
  host.join(shy);
  host.join(shy);
  host.by_slot[0]->stop();
  CHECK(host.join(shy) == 2);
  host.by_slot[1]->stop();
  host.by_slot[2]->stop();
  Child newcomer([&] {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, 2> none{};
    return syscall(SYS_capset, &header, none.data()) == 0 && says(refusal(host.port), "stopped");
  });
  CHECK(newcomer.wait() == 1);
}

TEST_CASE("A newcomer asks again when a member takes its call and never answers") {
  Host host;
  host.join([](PortGroup& group, unsigned) {
    if (fork() == 0) _exit(PortGroup(group.port()).claim().value().index);
    readable(group.rendezvous());
    accept(group.rendezvous(), nullptr, nullptr);
    int status = 0;
    while (waitpid(-1, &status, WNOHANG) == 0) {
      if (readable(group.rendezvous(), 10)) group.admit();
    }
    group.statuses()[0].drain_mbps = WEXITSTATUS(status);
  });
  CHECK(PortGroup(host.port).statuses()[0].drain_mbps == 1);
}

TEST_CASE("A member with no descriptor left still answers") {
  Host host;
  host.join([](PortGroup&, unsigned) { static const NoDescriptorsLeft none; });
  CHECK(host.join() == 1);
}

TEST_CASE("A port that another program holds is refused") {
  const uint16_t port = free_port();
  const os::Fd other = open_udp_socket(AF_INET);
  prepare_to_receive(other.get());  // It even offers to share.
  REQUIRE(bind_port(other.get(), port));
  const os::Error error = refusal(port);
  CHECK(error.code == EADDRINUSE);
  CHECK(says(error, "another program"));
}

TEST_CASE("Sockets never pass to another user") {
  if (Child([] { return setuid(12345); }).wait() != 0) {
    WARN("Only root can be two users.");
    return;
  }
  Host host;
  host.join();
  CHECK(Child([&] { return setuid(12345) == 0 && says(refusal(host.port), "another user"); }).wait() == 1);
  Child impatient([&] {
    if (setuid(12345) != 0) return 1;
    const os::Fd knock = os::connect_to("metaroce/port/" + std::to_string(host.port), SOCK_SEQPACKET);
    return knock && readable(knock.get()) && !os::receive_parcel(knock.get()) ? 0 : 2;
  });
  CHECK(impatient.wait() == 0);
  Child borrower([&] {
    const std::string rings = "metaroce/port/" + std::to_string(host.port) + "/ring/";
    return os::names_from(rings).size() == 1 && setuid(12345) == 0 &&
           !os::borrow_socket(rings, [](os::Fd) { return true; });
  });
  CHECK(borrower.wait() == 1);
  // Neither by sharing the port, nor by naming an address more exactly than we do.
  for (const int option : {SO_REUSEPORT, SO_REUSEADDR}) {
    Child sharer([&] {
      if (setuid(12345) != 0) return 0;
      const os::Fd socket = open_udp_socket(AF_INET);
      os::set_option(socket.get(), SOL_SOCKET, option, 1);
      const auto exact = SocketAddress::of(address("127.0.0.1"), host.port);
      return bind(socket.get(), &exact.any, exact.size()) == 0 ? 0 : errno;
    });
    CHECK(sharer.wait() == EADDRINUSE);
  }
}

TEST_CASE("A forked child keeps no share of the port, and may join by itself") {
  const uint16_t port = free_port();
  auto group = std::make_unique<PortGroup>(port);
  const Slot slot = group->claim().value();
  Child joiner([&] {
    group.reset();
    return PortGroup(port).claim().value().index;
  });
  REQUIRE(readable(group->rendezvous()));
  group->admit();
  CHECK(joiner.wait() == 1);
  send_raw(open_udp_socket().get(), port, packet(0));
  CHECK(readable(slot.socket));

  const Child idle(pause);
  group.reset();
  CHECK(refusal(port).code == 0);
}

TEST_CASE("A service is steered to whoever binds it, for as long as it lives") {
  constexpr uint32_t service = wire::service_bit | 0x00021234;
  Host host;
  host.join();
  host.join([&](PortGroup& group, unsigned slot) { group.bind_service(service, slot); });
  CHECK(host.who_gets(service, control_opcode) == 1);
  CHECK(host.who_gets(service) == 1);

  PortGroup group(host.port);
  const Slot slot = group.claim().value();
  CHECK(group.is_bound(service));
  CHECK(!group.bind_service(service, slot.index));
  group.unbind_service(service);
  CHECK(group.is_bound(service));

  host.by_slot[1]->kill();
  CHECK(!group.is_live(1));
  CHECK(!group.is_bound(service));
  host.join();
  CHECK(!group.is_bound(service));

  CHECK(group.bind_service(service, slot.index));
  host.send(service, control_opcode);
  CHECK(readable(slot.socket));
  group.unbind_service(service);
  CHECK(!group.is_bound(service));
}

TEST_CASE("Services run out with an error") {
  PortGroup group(free_port());
  const unsigned slot = group.claim().value().index;
  uint32_t bound = 0;
  CHECK_THROWS_AS(
      [&] {
        while (group.bind_service(wire::service_bit | bound, slot)) ++bound;
      }(),
      os::Error);
  CHECK(bound >= 512);
  group.unbind_service(wire::service_bit);
  CHECK(group.bind_service(wire::service_bit | bound, slot));
}

TEST_CASE("A control packet for nobody reaches somebody") {
  Host host;
  host.join();
  host.join();
  host.by_slot[0]->kill();
  PortGroup(host.port).claim();  // Takes slot 0, and leaves.
  for (const uint32_t qp : {0x42U, 0x770042U, 0xffffffU, 0x1000042U, wire::service_bit | 7}) {
    CHECK(host.who_gets(qp, control_opcode) == 1);
  }
}

TEST_CASE("After tidying, no control packet goes to a process that was killed") {
  Host host;
  host.join();
  PortGroup group(host.port);
  const Slot slot = group.claim().value();
  host.by_slot[0]->kill();
  group.tidy();
  for (int i = 0; i < 20; ++i) {
    host.send(0xffffff, control_opcode);
    REQUIRE(readable(slot.socket));
    recv(slot.socket, nullptr, 0, 0);
  }
}

}  // namespace
}  // namespace metaroce::link::test
