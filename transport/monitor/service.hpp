// How a process tells its user what it is doing.
//
// It listens on an abstract Unix socket. A reader sends one byte, and gets a memory file with the
// answer, so that a slow reader holds nothing up.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "transport/os/fd.hpp"

namespace metaroce::monitor {

enum class Question : char {
  report = 'r',  // The whole report, as JSON.
  totals = 't',  // A line "INTERFACE COUNTER VALUE" for each counter of each device.
};

// Answers processes of the same user and of root, from a thread that otherwise sleeps.
class Service {
 public:
  // Throws os::Error or std::system_error.
  explicit Service(std::function<std::string(Question)> answer);
  ~Service();

 private:
  void run();
  void serve(int reader);

  std::function<std::string(Question)> answer_;
  uid_t user_;
  os::Fd listener_;
  os::Fd stop_;
  std::thread thread_;
};

struct Answer {
  pid_t pid = 0;
  uid_t user = 0;                   // As the kernel tells it.
  std::optional<std::string> text;  // None: it did not answer in time, as when it is stopped.
};

enum class Users { own, all };

// Asks every process of those users in this network namespace. Only root gets answers from other users.
// Throws os::Error.
std::vector<Answer> ask_all(Question question, Users users = Users::own);

}  // namespace metaroce::monitor
