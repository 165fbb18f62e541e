// The kinds of value that a setting may have. Each reads one from text, shows one, and says what it allows.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transport/settings/settings.hpp"

namespace metaroce::settings {

// A value as it was written. A variable has only text; a file also has types.
struct Written {
  enum class Form : uint8_t { text, scalar, list };

  std::string text;  // A list's items are joined by commas.
  Form form = Form::text;
};

struct Flag {
  std::optional<bool> read(const Written& written) const;
  Value show(bool value) const { return value; }
  std::string allowed() const { return "true or false"; }
};

struct Count {
  std::optional<uint32_t> read(const Written& written) const;
  Value show(uint32_t value) const { return value; }
  std::string allowed() const;

  uint32_t least;
  uint32_t most;
};

struct PowerOfTwo : Count {
  std::optional<uint32_t> read(const Written& written) const;
  std::string allowed() const;
};

struct Number {
  std::optional<double> read(const Written& written) const;
  Value show(double value) const { return value; }
  std::string allowed() const;

  double least;
  double most;
};

struct Time {
  std::optional<core::Duration> read(const Written& written) const;
  Value show(core::Duration value) const;
  std::string allowed() const;

  core::Duration least;
  core::Duration most;
};

// One of some words or, if `or_path`, anything with a slash in it.
struct Word {
  std::optional<std::string> read(const Written& written) const;
  Value show(const std::string& value) const { return value; }
  std::string allowed() const;

  std::vector<std::string> words;
  bool or_path = false;
};

// An enumeration, whose words are in the order of its values.
template <typename Enum>
struct Choice : Word {
  std::optional<Enum> read(const Written& written) const {
    const auto word = Word::read(written);
    for (size_t i = 0; i < words.size(); ++i) {
      if (word == words[i]) return static_cast<Enum>(i);
    }
    return std::nullopt;
  }
  Value show(Enum value) const { return words[static_cast<size_t>(value)]; }
};

struct FileName {
  std::optional<std::string> read(const Written& written) const;
  Value show(const std::string& value) const { return value; }
  std::string allowed() const { return "a file's name"; }
};

// Words with spaces between, since they may hold commas.
struct Words : FileName {
  std::string allowed() const { return "words with spaces between them"; }
};

struct InterfaceNames {
  std::optional<std::vector<std::string>> read(const Written& written) const;
  Value show(const std::vector<std::string>& value) const { return value; }
  std::string allowed() const { return "a list of interface names"; }
};

struct BackendChoices {
  std::optional<std::vector<BackendChoice>> read(const Written& written) const;
  Value show(const std::vector<BackendChoice>& value) const;
  std::string allowed() const { return "a list of back ends, each a name, a path or TOP:BENEATH"; }
};

struct Prefixes {
  std::optional<std::vector<wire::Prefix>> read(const Written& written) const;
  Value show(const std::vector<wire::Prefix>& value) const;
  std::string allowed() const;

  size_t most_planes = 0;  // Not 0: they are planes, so they are few and leave room for a host part.
};

// For any value but a list.
std::string as_variable(const Value& value);

bool same_network(const wire::Prefix& a, const wire::Prefix& b);

}  // namespace metaroce::settings
