#include "transport/monitor/output_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <csignal>

#include "transport/os/system.hpp"

namespace metaroce::monitor {
namespace {

std::string with_pid(std::string name) {
  for (size_t at = 0; (at = name.find("%p", at)) != std::string::npos;) {
    name.replace(at, 2, std::to_string(getpid()));
  }
  return name;
}

}  // namespace

OutputFile::OutputFile(const char* setting, const std::string& name, std::string_view header) {
  const os::NoCancel no_cancel;
  const std::string path = with_pid(name);
  // O_NONBLOCK only so that a pipe without a reader is an error, not a hang.
  fd_ = os::Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600));
  if (!fd_) throw os::system_error("write " + path + ", which the setting `" + setting + "` names");
  fcntl(fd_.get(), F_SETFL, O_APPEND);
  // Where there are no locks, as on some network file systems, each process takes itself for the first.
  if (flock(fd_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
    [[maybe_unused]] const int fails_for_a_pipe = ftruncate(fd_.get(), 0);
    write(header);
  }
  // The first needs a moment, unless it has been stopped.
  for (int ms = 0; ms < 1000 && flock(fd_.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++ms) {
    usleep(1000);
  }
}

OutputFile OutputFile::standard_error() {
  return OutputFile(os::Fd(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)));
}

bool OutputFile::write(std::string_view bytes) const {
  const os::NoCancel no_cancel;
  sigset_t fatal;
  sigset_t before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd_.get(), bytes.data(), bytes.size());
    if (written <= 0 && errno != EINTR) break;
    if (written > 0) bytes.remove_prefix(written);
  }
  if (!bytes.empty() && (errno == EPIPE || errno == EFBIG)) {
    const timespec at_once{};
    sigtimedwait(&fatal, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return bytes.empty();
}

}  // namespace metaroce::monitor
