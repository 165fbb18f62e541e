#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <future>

#include "tests/kernel-abi/rdma_cm.hpp"

namespace {

int get_event(const Channel& channel) {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel.channel.get(), &event) != 0) return errno;
  return rdma_ack_cm_event(event);
}

Id with_event(const Channel& channel) {
  Id id = channel.create();
  REQUIRE(rdma_resolve_addr(id.get(), nullptr, Address("10.0.0.1").get(), 1000) == 0);
  return id;
}

}  // namespace

TEST_CASE_METHOD(Channel, "a channel is readable exactly while an event waits") {
  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  CHECK(!readable());
  CHECK(get_event(*this) == EAGAIN);
  Id first = with_event(*this), second = with_event(*this);
  CHECK(get_event(*this) == 0);
  CHECK(readable());
  second.reset();
  CHECK(!readable());
  CHECK(get_event(*this) == EAGAIN);
}

TEST_CASE_METHOD(Channel, "each event wakes one of several threads") {
  std::vector<std::future<int>> threads(4);
  for (auto& each : threads) each = std::async(std::launch::async, [&] { return get_event(*this); });
  std::vector<Id> ids(threads.size());
  for (Id& id : ids) id = with_event(*this);
  for (auto& each : threads) CHECK(each.get() == 0);
  CHECK(!readable());
}

TEST_CASE_METHOD(Channel, "the wait for an event outlasts the descriptor that it began on") {
  auto waiter = std::async(std::launch::async, [&] { return get_event(*this); });
  usleep(50'000);
  const int first = channel->fd;
  channel->fd = dup(first);
  usleep(50'000);
  close(first);
  const Id id = with_event(*this);
  CHECK(waiter.get() == 0);
}

TEST_CASE_METHOD(Channel, "a signal interrupts the wait for an event") {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  sigaction(SIGUSR1, &action, nullptr);
  std::atomic<int> result = 0;
  std::thread waiter([&] { result = get_event(*this); });
  for (; !result; usleep(1000)) pthread_kill(waiter.native_handle(), SIGUSR1);
  waiter.join();
  CHECK(result == EINTR);
}

TEST_CASE_METHOD(Channel, "a thread that waits for an event can be cancelled") {
  pthread_t waiter{};
  const auto wait = [](void* self) -> void* {
    get_event(*static_cast<Channel*>(self));
    return nullptr;
  };
  REQUIRE(pthread_create(&waiter, nullptr, wait, static_cast<Channel*>(this)) == 0);
  usleep(20'000);
  pthread_cancel(waiter);
  void* result = nullptr;
  pthread_join(waiter, &result);
  CHECK(result == PTHREAD_CANCELED);
  with_event(*this);
  CHECK(!readable());
}

TEST_CASE_METHOD(Pair, "an id takes its events to another channel") {
  const Channel other;
  const Id listener = other.listen({"0.0.0.0"});
  const Id connecting = client.resolve({"10.0.0.1", port_of(listener)});
  REQUIRE(connect(connecting) == 0);
  REQUIRE(other.readable(60'000));
  REQUIRE(rdma_migrate_id(listener.get(), server.channel.get()) == 0);
  CHECK(!other.readable());
  establish(connecting);
}

TEST_CASE_METHOD(Pair, "closing a channel ends its ids") {
  const Id listener = server.listen({"0.0.0.0"});
  Id connecting = client.resolve({"10.0.0.1", port_of(listener)});
  REQUIRE(connect(connecting) == 0);
  const Id accepted = establish(connecting);
  client.channel.reset();
  [[maybe_unused]] static rdma_cm_id* volatile const abandoned = connecting.release();
  server.expect(RDMA_CM_EVENT_DISCONNECTED);
}

// In a process of its own, since librdmacm's devices lose their descriptors too.
TEST_CASE("connect again after closing every descriptor", "[.]") {
  const auto connects = [] {
    const Pair pair;
    const Id listener = pair.server.listen({"0.0.0.0"});
    const Id connecting = pair.client.resolve({"10.0.0.1", port_of(listener)});
    REQUIRE(connect(connecting) == 0);
    pair.establish(connecting);
  };
  connects();
  closefrom(3);
  connects();
}

TEST_CASE_METHOD(Pair, "a forked child neither keeps a port nor ends a connection") {
  Id listener = server.listen({"0.0.0.0", 4000});
  const Id connecting = client.resolve({"10.0.0.1", 4000});
  REQUIRE(connect(connecting) == 0);
  const Id accepted = establish(connecting);
  const pid_t child = fork();
  if (child == 0) {
    const int error = error_of(rdma_disconnect(connecting.get()));
    raise(SIGSTOP);
    _exit(error);
  }
  int status = 0;
  waitpid(child, &status, WUNTRACED);
  listener.reset();
  listener = server.listen({"0.0.0.0", 4000});
  kill(child, SIGCONT);
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == EINVAL);
  CHECK(!server.readable());
}

TEST_CASE_METHOD(Channel, "a forked child connects through the context and the PD that librdmacm has kept") {
  const Id listener = listen({"10.0.0.1", 4001});
  const pid_t child = fork();
  if (child == 0) {
    rdma_addrinfo hints{.ai_port_space = RDMA_PS_TCP}, *address = nullptr;
    ibv_qp_init_attr init{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    rdma_cm_id* id = nullptr;
    char text[] = "from the child";
    ibv_mr* region = nullptr;
    ibv_wc sent{};
    _exit(rdma_getaddrinfo("10.0.0.1", "4001", &hints, &address) ||
          rdma_create_ep(&id, address, nullptr, &init) || id->verbs != listener->verbs ||
          !(region = rdma_reg_msgs(id, text, sizeof text)) || rdma_connect(id, nullptr) ||
          rdma_post_send(id, nullptr, text, sizeof text, region, 0) || rdma_get_send_comp(id, &sent) != 1 ||
          sent.status != IBV_WC_SUCCESS);
  }
  const Id accepted(expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  ibv_qp_init_attr init{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  REQUIRE(rdma_create_qp(accepted.get(), nullptr, &init) == 0);
  char text[32] = "";
  const std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region(rdma_reg_msgs(accepted.get(), text, sizeof text),
                                                         ibv_dereg_mr);
  REQUIRE(rdma_post_recv(accepted.get(), nullptr, text, sizeof text, region.get()) == 0);
  REQUIRE(rdma_accept(accepted.get(), nullptr) == 0);
  int status = -1;
  waitpid(child, &status, 0);
  REQUIRE(status == 0);
  ibv_wc received{};
  REQUIRE(rdma_get_recv_comp(accepted.get(), &received) == 1);
  CHECK(std::string(text) == "from the child");
}
