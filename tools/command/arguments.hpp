// A subcommand's command line. CLI11 does the work, in one file, since it is slow to compile.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace metaroce::command {

// Ends the command with this status; whatever had to be said has been printed.
struct Exit {
  int status;
};

// The status for a bad command line or bad settings.
constexpr int usage_status = 2;

class Arguments {
 public:
  Arguments(const std::string& subcommand, const std::string& summary, std::vector<std::string> words);
  ~Arguments();

  const std::string& subcommand() const { return subcommand_; }
  const std::vector<std::string>& words() const { return words_; }

  // `names` is like "-c,--count". `value` holds the default, and `parse` fills it.
  void flag(const std::string& names, bool& value, const std::string& help);
  // For unsigned, double, std::string and std::vector<std::string>. A name with no dash is a positional
  // argument, which is required unless it is a list.
  template <class T>
  void option(const std::string& names, T& value, const std::string& help);

  // Both throw Exit after --help or a mistake.
  void parse();
  // Stops at "--" or at the first word that is no option, and returns the words from there on.
  std::vector<std::string> parse_until_program();

  // For a mistake that only the subcommand can see. Throws Exit.
  [[noreturn]] void refuse(const std::string& reason) const;

 private:
  std::string subcommand_;
  std::vector<std::string> words_;
  std::unique_ptr<CLI::App> app_;
};

}  // namespace metaroce::command
