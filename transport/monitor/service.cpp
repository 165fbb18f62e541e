#include "transport/monitor/service.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>

#include "transport/os/no_signals.hpp"
#include "transport/os/system.hpp"
#include "transport/os/thread.hpp"
#include "transport/os/unix_socket.hpp"

namespace metaroce::monitor {
namespace {

using os::Fd;
using std::chrono::milliseconds;

constexpr milliseconds patience(3000);

constexpr off_t longest_answer = 1 << 30;
constexpr const char* any_user_prefix = "metaroce/report/";

// Then come the process ID and a random number, since containers may share a network and not their IDs.
std::string name_prefix() { return any_user_prefix + std::to_string(geteuid()) + "/"; }

bool await(int fd, milliseconds time) {
  pollfd polled{fd, POLLIN};
  const auto end = std::chrono::steady_clock::now() + time;
  for (;;) {
    const auto left = std::chrono::ceil<milliseconds>(end - std::chrono::steady_clock::now());
    const int ready = poll(&polled, 1, std::max<int>(left.count(), 0));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

// Another user's file may be anything, but reading a memory file never blocks.
std::string contents_of(int file) {
  struct stat status{};
  if (fcntl(file, F_GET_SEALS) < 0 || fstat(file, &status) != 0 || status.st_size > longest_answer) return {};
  std::string text(status.st_size, '\0');
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace

Service::Service(std::function<std::string(Question)> answer)
    : answer_(std::move(answer)), user_(geteuid()), stop_(eventfd(0, EFD_CLOEXEC)) {
  const std::string name =
      name_prefix() + std::to_string(getpid()) + "/" + std::to_string(std::random_device()());
  listener_ = os::listen_at(name, SOCK_SEQPACKET);
  if (!listener_ || !stop_) throw os::system_error("open the socket for `metaroce stat`");
  const os::NoSignals no_signals;
  thread_ = std::thread(&Service::run, this);
}

Service::~Service() {
  const os::NoCancel no_cancel;
  // The program may have closed our descriptors.
  if (eventfd_write(stop_.get(), 1) != 0) pthread_cancel(thread_.native_handle());
  thread_.join();
}

void Service::run() {
  os::begin_thread("metaroce-stat");
  for (;;) {
    std::array<pollfd, 2> polled{{{stop_.get(), POLLIN}, {listener_.get(), POLLIN}}};
    poll(polled.data(), polled.size(), -1);
    if (polled[0].revents != 0 || (polled[1].revents & POLLNVAL) != 0) return;
    const Fd reader = os::accept_from(listener_.get());
    if (!reader) {
      await(stop_.get(), milliseconds(100));  // The process may have no descriptor left.
    } else if (const auto user = os::peer_user(reader.get()); user == user_ || user == uid_t{0}) {
      serve(reader.get());
    }
  }
}

void Service::serve(int reader) {
  Question question{};
  if (!await(reader, patience) || recv(reader, &question, sizeof question, 0) != sizeof question) return;
  try {
    const std::string text = answer_(question);
    const Fd file(memfd_create("metaroce-report", MFD_CLOEXEC));
    if (write(file.get(), text.data(), text.size()) == std::ssize(text)) {
      os::send_parcel(reader, 0, {file.get()});
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory, the reader goes without.
  }
}

std::vector<Answer> ask_all(Question question, Users users) {
  // All are asked before any is awaited, so that stopped ones cost one wait between them.
  std::vector<std::pair<Answer, Fd>> asked;
  for (const std::string& name : os::names_from(users == Users::all ? any_user_prefix : name_prefix())) {
    Fd connection = os::connect_to(name, SOCK_SEQPACKET);
    if (!connection && errno == EMFILE) throw os::system_error("ask the MetaRoCE processes");
    const auto user = os::peer_user(connection.get());
    if (!user || (users == Users::own && *user != geteuid())) continue;
    send(connection.get(), &question, sizeof question, MSG_NOSIGNAL);
    const size_t pid_at = name.find('/', std::string_view(any_user_prefix).size()) + 1;
    asked.emplace_back(Answer{static_cast<pid_t>(std::strtol(&name[pid_at], nullptr, 10)), *user},
                       std::move(connection));
  }
  std::vector<Answer> answers;
  milliseconds wait = patience;
  for (const auto& [who, connection] : asked) {
    if (!await(connection.get(), wait)) {
      answers.push_back(who);
      wait = {};
    } else if (const auto parcel = os::receive_parcel(connection.get());
               parcel && !parcel->descriptors.empty()) {
      answers.push_back({who.pid, who.user, contents_of(parcel->descriptors[0].get())});
    }
  }
  std::ranges::sort(answers, {}, &Answer::pid);
  return answers;
}

}  // namespace metaroce::monitor
