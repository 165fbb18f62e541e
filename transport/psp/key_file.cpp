#include "transport/psp/key_file.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "transport/os/fd.hpp"
#include "transport/os/system.hpp"
#include "transport/protection/mcrc.hpp"
#include "transport/psp/hex.hpp"

namespace metaroce::psp {
namespace {

constexpr std::string_view label = "metaroce-key", version = "1";
constexpr size_t most_keys = 16, largest_file = 65536;

// The name, the secret, and a CRC that tells a damaged key from a wrong one.
using Record = std::array<std::byte, sizeof(ClusterKey) + protection::mcrc_size>;

bool from_hex(std::string_view text, Record& record) {
  for (size_t i = 0; text.size() == 2 * record.size() && i < record.size(); ++i) {
    uint8_t value = 0;
    const char* const start = text.data() + 2 * i;
    if (std::from_chars(start, start + 2, value, 16).ptr != start + 2) return false;
    record[i] = std::byte{value};
  }
  return text.size() == 2 * record.size();
}

}  // namespace

std::vector<ClusterKey> parse_keys(std::string_view text) {
  std::vector<ClusterKey> keys;
  std::istringstream lines{std::string(text)};
  size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    const auto fault = [&, at = ++number](const std::string& reason) {
      return os::Error(EINVAL, "line " + std::to_string(at) + " " + reason);
    };
    // An editor's byte order mark, which `cat` may have left in the middle.
    if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
    std::istringstream words(line.substr(0, line.find('#')));
    std::string first, second, third, rest;
    if (!(words >> first)) continue;
    words >> second >> third >> rest;
    if (first != label) throw fault("is not a key; make one with `metaroce keygen`");
    if (second != version && !third.empty()) throw fault("has a format that only a later metaroce knows");
    Record record{};
    if (!from_hex(third, record) || !rest.empty() || !protection::is_intact(record))
      throw fault("is damaged; copy the file again");
    if (keys.size() == most_keys) throw fault("is one key more than the 16 that a file may have");
    ClusterKey& key = keys.emplace_back();
    std::copy_n(record.begin(), key.name.size(), key.name.begin());
    std::copy_n(record.begin() + key.name.size(), key.secret.size(), key.secret.begin());
  }
  if (keys.empty()) throw os::Error(EINVAL, "it holds no key; make one with `metaroce keygen`");
  return keys;
}

std::vector<ClusterKey> read_key_file(const std::string& path) {
  const os::NoCancel no_cancel;
  const os::Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) throw os::system_error("read the key file " + path);
  try {
    if (!S_ISREG(status.st_mode)) throw os::Error(EINVAL, "it is not a regular file");
    if ((status.st_mode & 066) != 0) throw os::Error(EACCES, "others can read or change it; use `chmod 600`");
    std::string text(largest_file + 1, '\0');
    const ssize_t size = read(file.get(), text.data(), text.size());
    if (size < 0) throw os::system_error("read it");
    if (std::cmp_greater(size, largest_file)) throw os::Error(EINVAL, "it is larger than 64 KiB");
    return parse_keys({text.data(), static_cast<size_t>(size)});
  } catch (const os::Error& error) {
    throw os::Error(error.code, "cannot use the key file " + path + ": " + error.what());
  }
}

void create_key_file(const std::string& path) {
  Record record{};
  if (getrandom(record.data(), record.size(), 0) != std::ssize(record)) throw os::system_error("draw a key");
  protection::seal(record);
  const std::string line = std::string(label) + " " + std::string(version) + " " + to_hex(record) + "\n";
  const os::Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file && errno == EEXIST)
    throw os::Error(EEXIST, path + " exists, and is never overwritten; name a new file");
  if (!file) throw os::system_error("create " + path);
  if (fchmod(file.get(), 0600) == 0 && write(file.get(), line.data(), line.size()) == std::ssize(line) &&
      fsync(file.get()) == 0) {
    return;
  }
  const int code = errno;
  unlink(path.c_str());
  throw os::system_error("write " + path, code);
}

}  // namespace metaroce::psp
