// One line from the suite: a verb, then NAME=VALUE words. Values are decimal numbers or hexadecimal bytes.
#pragma once

#include <cerrno>
#include <cstdint>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace metaroce::agent {

// A verb that failed, or a request that made no sense. The suite is told the errno value.
struct Refusal {
  int error;
};

class Request {
 public:
  explicit Request(const std::string& line) {
    std::istringstream words(line);
    words >> verb;
    for (std::string word; words >> word;) {
      const size_t equals = word.find('=');
      values_[word.substr(0, equals)] = word.substr(equals + 1);
    }
  }

  bool has(const std::string& name) const { return values_.contains(name); }

  // 0 if it was not given.
  uint64_t operator[](const std::string& name) const { return has(name) ? std::stoull(values_.at(name)) : 0; }

  std::vector<uint8_t> bytes(const std::string& name) const {
    const std::string& text = values_.at(name);
    std::vector<uint8_t> result(text.size() / 2);
    for (size_t i = 0; i < result.size(); ++i) result[i] = std::stoul(text.substr(2 * i, 2), nullptr, 16);
    return result;
  }

  std::string verb;

 private:
  std::map<std::string, std::string> values_;
};

// The NAME=VALUE words of an answer.
class Reply {
 public:
  Reply& add(const std::string& name, uint64_t value) { return add(name, std::to_string(value)); }
  Reply& add(const std::string& name, const std::string& value) {
    text += " " + name + "=" + value;
    return *this;
  }

  std::string text;
};

inline void require_zero(int result) {
  if (result != 0) throw Refusal{result > 0 ? result : errno};
}

template <typename T>
T* require(T* object) {
  if (object == nullptr) throw Refusal{errno};
  return object;
}

}  // namespace metaroce::agent
