// A weightctl command. Each registers itself:
//
//   const Registration kLoad({.name = "load", .help = "...", .parameters = {...}, .run = Load});
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weightd::cli {

struct Parameter {
  enum class Kind { kPositional, kOption, kRepeatedOption, kSwitch };

  Kind kind;
  std::string name;  // Without dashes.
  std::string help;
};

inline const Parameter kJsonSwitch{Parameter::Kind::kSwitch, "json", "Print JSON."};

// What the user gave, by parameter name.
class Arguments {
 public:
  bool Has(const std::string& name) const { return !All(name).empty(); }
  std::string Get(const std::string& name, const std::string& otherwise = "") const {
    return Has(name) ? All(name).back() : otherwise;
  }
  const std::vector<std::string>& All(const std::string& name) const { return values_.at(name); }

  std::vector<std::string>& Declare(const std::string& name) { return values_[name]; }

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  std::string name;
  std::string help;
  std::string example;
  std::vector<Parameter> parameters;
  Status (*run)(const Arguments&);
};

inline std::map<std::string, Command>& Commands() {
  static std::map<std::string, Command> commands;
  return commands;
}

struct Registration {
  explicit Registration(const Command& command) { Commands().emplace(command.name, command); }
};

}  // namespace weightd::cli
