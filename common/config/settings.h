// Every setting, once. The setting "host-budget" is the flag --host-budget, the variable
// WEIGHTD_HOST_BUDGET and the key host-budget of the config file.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace weightd {

// A named model and the device to load it on.
struct ModelOnDevice {
  std::string name;
  std::optional<int> gpu;
};

// Anything else is a path, and nobody asks the daemon about it.
inline bool CouldBeModelName(std::string_view text) {
  return !text.empty() && text.front() != '/' && text.front() != '.';
}

struct Settings {
  std::string socket;  // Empty: the per-user socket.
  std::chrono::milliseconds connect_timeout{30'000};

  std::string config;
  std::string group;
  std::optional<uint64_t> host_budget;
  std::optional<uint64_t> gpu_budget;
  std::chrono::milliseconds gpu_idle{300'000};
  bool share_gpu_between_users = false;
  std::chrono::milliseconds lease_wait{2'000};
  std::map<std::string, std::string> models;
  std::vector<ModelOnDevice> preloads;
  std::vector<ModelOnDevice> pins;
  std::chrono::milliseconds idle_exit{0};
  std::string http;
  std::string feature_file;
  bool takeover = false;
  bool detach = false;
  bool on_demand = false;
  bool json_log = false;
};

struct Setting {
  enum class Kind { kValue, kList, kSwitch };
  enum Reader : uint8_t { kDaemon = 1, kClient = 2 };

  std::string_view name;
  std::string_view placeholder;
  std::string_view help;
  Status (*apply)(Settings&, const std::string& value);
  Kind kind = Kind::kValue;
  uint8_t readers = kDaemon;

  std::string Variable() const;
};

std::span<const Setting> AllSettings();

// Settings as they were written, by name.
using SettingTexts = std::map<std::string, std::vector<std::string>, std::less<>>;

// The WEIGHTD_* variables that `reader` heeds. A list's items are separated by commas.
SettingTexts ReadEnvironment(Setting::Reader reader);

StatusOr<Settings> ParseSettings(const SettingTexts& texts);

}  // namespace weightd
