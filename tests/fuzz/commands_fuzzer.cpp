// What a program can write to /dev/infiniband/rdma_cm and to a uverbs device, with the real engine behind
// them. A command succeeds or fails by errno, and writes only within the room that it was given.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/rdma_user_cm.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "tests/fuzz/input.hpp"
#include "tests/fuzz/test_host.hpp"

namespace metaroce::fuzz {
namespace {

using Buffer = std::vector<std::byte>;

int open_device(const char* path) {
  const int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
  expect(fd >= 0, path);
  return fd;
}

// Listing the devices also loads the provider, which rdma_cm needs.
int uverbs_device() {
  static const int fd = [] {
    const std::unique_ptr<ibv_device*[], void (*)(ibv_device**)> list(ibv_get_device_list(nullptr),
                                                                      ibv_free_device_list);
    return open_device((std::string("/dev/infiniband/") + list[0]->dev_name).c_str());
  }();
  return fd;
}

template <class T>
T first_of(const Buffer& bytes) {
  return Input(bytes).take<T>();
}

// What has a `response` gets `response`'s address. Any other byte may be garbled.
template <class Header, class Request>
bool write_command(Input& input, int fd, Header header, Request request, Buffer& response) {
  if (input.rarely()) input.garble(std::as_writable_bytes(std::span(&request, 1)));
  if constexpr (requires { request.response; })
    request.response = reinterpret_cast<uintptr_t>(response.data());
  if constexpr (requires { request.optval; }) request.optval = reinterpret_cast<uintptr_t>(response.data());
  Buffer bytes(sizeof header + sizeof request);
  std::memcpy(bytes.data(), &header, sizeof header);
  std::memcpy(&bytes[sizeof header], &request, sizeof request);
  const Buffer sent(bytes.begin(), bytes.end() - (input.rarely() ? input.below(bytes.size()) : 0));
  // Past ThreadSanitizer's own `write`, within which it sees no lock.
  static const auto preloaded_write = reinterpret_cast<decltype(&write)>(dlsym(RTLD_NEXT, "write"));
  errno = 0;
  const ssize_t result = preloaded_write(fd, sent.data(), sent.size());
  expect(result == std::ssize(sent) || (result == -1 && errno != 0), "a command has a strange result");
  expect(errno != ENOMEM, "a command has thrown something unforeseen");
  return result > 0;
}

void uverbs_command(Input& input) {
  const ib_uverbs_cmd_hdr header{
      input.flag() ? input.take<uint32_t>() : IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, input.byte(),
      input.byte()};
  Buffer response(header.out_words * 4);
  if (!write_command(input, uverbs_device(), header, ib_uverbs_create_comp_channel{}, response)) return;
  expect(close(first_of<int>(response)) == 0, "a completion channel is no descriptor");
}

class Program {
 public:
  explicit Program(Input& input) : input_(input) {}

  // The ids go at once, so that the next input finds their ports free.
  void finish() {
    for (const Id& id : ids_)
      call(id.channel, RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{.id = id.handle});
    for (const int channel : channels_) close(channel);
  }

  void act() {
    const size_t kind = input_.below(20);
    const int any_channel = channels_[input_.flag()];
    if (kind == 0 || ids_.empty()) return static_cast<void>(create(any_channel));
    Id& id = ids_[ids_.size() - 1 - input_.below(ids_.size())];
    const auto [fd, handle] = id;
    switch (kind) {
      case 1:
        return call(fd, RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{.id = handle});
      case 2:
        return call(fd, RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{.addr = any_address(), .id = handle});
      case 3:
        return resolve(id, any_address(), any_address());
      case 4:
        return call(fd, RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{handle});
      case 5:
        return call(fd, RDMA_USER_CM_CMD_QUERY_ROUTE, rdma_ucm_query{.id = handle});
      case 6:
        return call(fd, RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect{any_parameters(), handle});
      case 7:
        return call(fd, RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{handle, input_.byte()});
      case 8:
        return call(fd, RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{!input_.rarely(), any_parameters(), handle});
      case 9:
        return call(fd, RDMA_USER_CM_CMD_REJECT, rdma_ucm_reject{handle, input_.byte()});
      case 10:
        return call(fd, RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect{handle});
      case 11:
        return call(fd, RDMA_USER_CM_CMD_INIT_QP_ATTR, rdma_ucm_init_qp_attr{0, handle, input_.byte() % 8U});
      case 12:
        return call(fd, RDMA_USER_CM_CMD_NOTIFY, rdma_ucm_notify{handle, IBV_EVENT_COMM_EST});
      case 13:
        return call(
            fd, RDMA_USER_CM_CMD_SET_OPTION,
            rdma_ucm_set_option{0, handle, RDMA_OPTION_ID, input_.byte() % 5U, input_.pick({1U, 4U})});
      case 14:
        call(any_channel, RDMA_USER_CM_CMD_MIGRATE_ID,
             rdma_ucm_migrate_id{0, handle, static_cast<uint32_t>(fd)});
        if (has_succeeded_) id.channel = any_channel;
        return;
      case 15:
        return call(fd, RDMA_USER_CM_CMD_QUERY + input_.byte(), input_.take<uint64_t>());
      case 16:
        return uverbs_command(input_);
      case 17:
        return meet(any_channel);
      default:
        return take_event(any_channel);
    }
  }

 private:
  struct Id {
    int channel;
    uint32_t handle;
  };

  template <class Request>
  void call(int fd, uint32_t command, const Request& request) {
    constexpr uint16_t plenty = 512;
    rdma_ucm_cmd_hdr header{command, sizeof request, plenty};
    if (input_.rarely()) header.in = input_.below(sizeof request + 8);
    // An option's value is read from the same place.
    if (command != RDMA_USER_CM_CMD_SET_OPTION && input_.rarely()) header.out = input_.below(plenty);
    response_ = Buffer(header.out, std::byte{1});
    has_succeeded_ = write_command(input_, fd, header, request, response_);
  }

  Id create(int channel) {
    const auto space =
        input_.pick<uint16_t>({RDMA_PS_TCP, RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB, RDMA_PS_IPOIB});
    call(channel, RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{.uid = !input_.rarely(), .ps = space});
    const Id id{channel, first_of<uint32_t>(response_)};
    if (has_succeeded_) ids_.push_back(id);
    return id;
  }

  void resolve(Id id, const sockaddr_in6& from, const sockaddr_in6& to) {
    call(id.channel, RDMA_USER_CM_CMD_RESOLVE_IP, rdma_ucm_resolve_ip{from, to, id.handle});
  }

  // The many steps up to a request, which a fuzzer would be slow to find.
  void meet(int channel) {
    const sockaddr_in6 address = any_address();
    const Id listener = create(channel), client = create(channels_[0]);
    call(channel, RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{.addr = address, .id = listener.handle});
    call(channel, RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{listener.handle});
    resolve(client, {}, address);
    call(client.channel, RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{client.handle});
    call(client.channel, RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect{any_parameters(), client.handle});
    for (int events = 0; events < 3; ++events) take_event(channel);
  }

  void take_event(int channel) {
    pollfd wanted{channel, POLLIN};
    poll(&wanted, 1, 1);
    call(channel, RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{});
    constexpr uint32_t connect_request = 4;
    const auto event = first_of<rdma_ucm_event_resp>(response_);
    if (has_succeeded_ && event.event == connect_request) ids_.push_back({channel, event.id});
  }

  sockaddr_in6 any_address() {
    const char* const text = input_.pick({"10.0.0.1", "0.0.0.0", "127.0.0.1", "10.1.0.1", "10.0.0.2",
                                          "192.0.2.1", "fd00::1", "::", "::1", "fe80::1", ""});
    sockaddr_in6 address{.sin6_port = htons(input_.pick<uint16_t>({7471, 7472, 0}))};
    // An IPv4 address lies where an IPv6 one has its flow label.
    if (inet_pton(AF_INET, text, &address.sin6_flowinfo) == 1) address.sin6_family = AF_INET;
    if (inet_pton(AF_INET6, text, &address.sin6_addr) == 1) address.sin6_family = AF_INET6;
    return address;
  }

  rdma_ucm_conn_param any_parameters() {
    return {.private_data_len = input_.pick<uint8_t>({0, 56, 57, 180, 196, 255}), .valid = !input_.flag()};
  }

  Input& input_;
  const std::array<int, 2> channels_{open_device("/dev/infiniband/rdma_cm"),
                                     open_device("/dev/infiniband/rdma_cm")};
  std::vector<Id> ids_;
  Buffer response_;
  bool has_succeeded_ = false;
};

}  // namespace

void run(Input input) {
  require_test_host();
  uverbs_device();
  Program program(input);
  while (!input.empty()) program.act();
  program.finish();
}

}  // namespace metaroce::fuzz
