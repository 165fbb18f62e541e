// One process of `metaroce soak`. It takes orders on its input, a line each, and answers them:
//
//   open ID SEED SIDE           opened ID CONTACT
//   connect ID CONTACT          connected ID
//   play ID                     played ID OPERATIONS BYTES, once both ends' work has completed and is checked
//   reset ID SEED FLAW          reset ID
//   close ID                    closed ID
//   close ID flawed             closed ID, once the flaw has failed the QP and all its work has completed
//   orphan ID                   closed ID, once the peer's death has
//   stray 0 SEED CONTACT...     nothing; if the seed is that of an RC QP, it is sent a stranger's packet
//   weigh 0                     weighed 0 JSON
//
// Anything wrong ends it with status 1.
#include <fcntl.h>
#include <poll.h>

#include <array>
#include <chrono>
#include <iostream>
#include <map>
#include <sstream>

#include "tools/soak/session.hpp"
#include "tools/soak/stranger.hpp"
#include "tools/soak/weight.hpp"

namespace metaroce::soak {
namespace {

using lab::checked;

class Worker {
 public:
  Worker() {
    for (const int each : {STDIN_FILENO, channel_->fd}) checked(fcntl(each, F_SETFL, O_NONBLOCK), "fcntl");
  }

  void run() {
    while (take_orders()) {
      // Some turns spin, so that the program's thread and the engine's both get to do the work.
      const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(turns_++ % 8 * 20);
      while (take_completion() || std::chrono::steady_clock::now() < until) continue;
      lab::succeed(ibv_req_notify_cq(cq_.get(), 0), "ibv_req_notify_cq");
      if (!take_completion()) sleep();
    }
  }

 private:
  void sleep() {
    std::cout.flush();
    std::array<pollfd, 2> wanted{{{STDIN_FILENO, POLLIN}, {channel_->fd, POLLIN}}};
    checked(poll(wanted.data(), wanted.size(), -1), "poll");
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    while (ibv_get_cq_event(channel_, &cq, &context) == 0) ibv_ack_cq_events(cq, 1);
  }

  // False at the end of the input.
  bool take_orders() {
    std::array<char, 4096> bytes;
    ssize_t size = 0;
    while ((size = read(STDIN_FILENO, bytes.data(), bytes.size())) > 0) input_.append(bytes.data(), size);
    for (size_t end = 0; (end = input_.find('\n')) != std::string::npos; input_.erase(0, end + 1)) {
      obey(std::istringstream(input_.substr(0, end)));
    }
    return size != 0;
  }

  void obey(std::istringstream line) {
    std::string order, flaw;
    uint64_t id = 0, seed = 0;
    unsigned side = 0;
    line >> order >> id;
    if (order == "open" && line >> seed >> side) {
      sessions_.try_emplace(id, device_, cq_.get(), id, seed, side)
          .first->second.introduce(std::cout << "opened " << id << ' ');
      std::cout << '\n';
    } else if (order == "weigh") {
      print_weight(std::cout << "weighed 0 {");
      std::cout << "}\n";
    } else if (order == "connect") {
      sessions_.at(id).connect(line);
      std::cout << "connected " << id << '\n';
    } else if (order == "play") {
      sessions_.at(id).play();
    } else if (order == "reset" && line >> seed >> flaw) {
      sessions_.at(id).reset(seed, flaw);
      std::cout << "reset " << id << '\n';
    } else if (order == "stray" && line >> seed) {
      if (type_of(seed) == IBV_QPT_RC) send_as_stranger(line);
    } else if (order == "close" && line >> flaw) {
      sessions_.at(id).play_to_failure();
    } else if (order == "close") {
      close(id);
    } else if (order == "orphan") {
      sessions_.at(id).orphan();
      if (sessions_.at(id).is_idle()) close(id);
    } else {
      throw std::invalid_argument("cannot read the order " + line.str());
    }
  }

  void close(uint64_t id) {
    sessions_.erase(id);
    std::cout << "closed " << id << '\n';
  }

  bool take_completion() {
    ibv_wc completion;
    if (checked(ibv_poll_cq(cq_.get(), 1, &completion), "ibv_poll_cq") == 0) return false;
    // Word of a kill is sent before the kill, but may not have been read.
    if (completion.status != IBV_WC_SUCCESS) take_orders();
    const uint64_t id = completion.wr_id >> 8;
    try {
      if (!sessions_.contains(id)) throw std::runtime_error("a completion after the last one");
      Session& session = sessions_.at(id);
      session.complete(completion);
      if (session.is_idle()) session.is_ending() ? close(id) : report(id, session.steps());
    } catch (const std::exception& error) {
      throw std::runtime_error("connection " + std::to_string(id) + ": " + error.what());
    }
    return true;
  }

  static void report(uint64_t id, const std::vector<Step>& steps) {
    uint64_t bytes = 0;
    for (const Step& step : steps) bytes += step.length;
    std::cout << "played " << id << ' ' << steps.size() << ' ' << bytes << '\n';
  }

  const lab::Device device_;
  ibv_comp_channel* const channel_ = checked(ibv_create_comp_channel(device_.context()), "a channel");
  const lab::Owned<ibv_cq> cq_ = device_.make_cq(4096, channel_);
  std::map<uint64_t, Session> sessions_;
  std::string input_;
  uint64_t turns_ = 0;
};

}  // namespace
}  // namespace metaroce::soak

int main() try {
  metaroce::soak::Worker().run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "soak-worker: " << error.what() << '\n';
  return 1;
}
