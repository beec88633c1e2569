#include "common/config/settings.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/config/device_name.h"

namespace weightd {
namespace {

Status Parse(const std::string& text, std::string& value) {
  value = text;
  return OkStatus();
}

Status Parse(const std::string& text, bool& value) {
  if (absl::SimpleAtob(text, &value)) return OkStatus();
  return ArgumentError("{} is neither true nor false", Quote(text));
}

Status Parse(const std::string& text, std::optional<uint64_t>& bytes) {
  WEIGHTD_ASSIGN_OR_RETURN(bytes, ParseBytes(text));
  return OkStatus();
}

Status Parse(const std::string& text, std::chrono::milliseconds& duration) {
  constexpr double kLongest = 1e9;  // About 30 years, which no clock overflows on.
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !(seconds >= 0)) {
    return ArgumentError("{} is not a number of seconds", Quote(text));
  }
  duration = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::min(seconds, kLongest)));
  return OkStatus();
}

std::pair<std::string, std::string> SplitAtEquals(const std::string& text) {
  return absl::StrSplit(text, absl::MaxSplits('=', 1));
}

Status Parse(const std::string& text, std::map<std::string, std::string>& models) {
  const auto [name, path] = SplitAtEquals(text);
  if (!CouldBeModelName(name) || path.empty()) {
    return ArgumentError("{} is not NAME=PATH, with a name that starts with neither / nor .",
                         Quote(text));
  }
  if (models.emplace(name, path).second) return OkStatus();
  return ArgumentError("the name {} is given twice", Quote(name));
}

Status Parse(const std::string& text, std::vector<ModelOnDevice>& models) {
  const auto [name, device] = SplitAtEquals(text);
  WEIGHTD_ASSIGN_OR_RETURN(const DeviceName parsed, ParseDevice(device.empty() ? "cpu" : device));
  models.push_back({name, parsed.gpu ? std::optional(parsed.index.value_or(0)) : std::nullopt});
  return OkStatus();
}

template <auto Field>
Status Into(Settings& settings, const std::string& text) {
  return Parse(text, settings.*Field);
}

using enum Setting::Kind;

constexpr auto kSettings = std::to_array<Setting>({
    {"socket", "PATH", "The daemon's socket. Default: the per-user socket.",
     Into<&Settings::socket>, kValue, Setting::kDaemon | Setting::kClient},
    {"connect-timeout", "SECONDS", "How long a client waits for the daemon. Default: 30.",
     Into<&Settings::connect_timeout>, kValue, Setting::kClient},
    {"config", "FILE", "A TOML file of settings. Flags and variables override it.",
     Into<&Settings::config>},
    {"group", "NAME", "A group, by name or number, whose members may connect too.",
     Into<&Settings::group>},
    {"host-budget", "SIZE", "Host memory for the cache. Default: 3/4 of the machine or cgroup.",
     Into<&Settings::host_budget>},
    {"gpu-budget", "SIZE", "Memory for the cache on each GPU. Default: 9/10 of the GPU.",
     Into<&Settings::gpu_budget>},
    {"gpu-idle", "SECONDS", "How long unused weights stay on a GPU. Default: 300.",
     Into<&Settings::gpu_idle>},
    {"share-gpu-between-users", "", "Let users share GPU memory, which each could overwrite.",
     Into<&Settings::share_gpu_between_users>, kSwitch},
    {"lease-wait", "SECONDS", "How long a request that does not fit waits for room. Default: 2.",
     Into<&Settings::lease_wait>},
    {"model", "NAME=PATH", "Lets every client open a checkpoint by name.", Into<&Settings::models>,
     kList},
    {"preload", "NAME[=DEVICE]", "Loads a named model at the start.", Into<&Settings::preloads>,
     kList},
    {"pin", "NAME[=DEVICE]", "Loads a named model at the start and keeps it resident.",
     Into<&Settings::pins>, kList},
    {"idle-exit", "SECONDS", "Exit after this long with no client and no pin. Default: 0, never.",
     Into<&Settings::idle_exit>},
    {"http", "HOST:PORT", "Serve /healthz, /readyz and /metrics there. Default: off.",
     Into<&Settings::http>},
    {"feature-file", "FILE", "List the resident named models there, for Node Feature Discovery.",
     Into<&Settings::feature_file>},
    {"takeover", "", "Replace the running daemon, if any, and keep its cache and its clients.",
     Into<&Settings::takeover>, kSwitch},
    {"detach", "", "Return once the daemon is serving, and log to PATH.log.",
     Into<&Settings::detach>, kSwitch},
    {"on-demand", "", "Make 600 the default of --idle-exit. A client starts the daemon so.",
     Into<&Settings::on_demand>, kSwitch},
    {"json-log", "", "Log one JSON object a line.", Into<&Settings::json_log>, kSwitch},
});

}  // namespace

std::string Setting::Variable() const {
  return "WEIGHTD_" + absl::StrReplaceAll(absl::AsciiStrToUpper(std::string(name)), {{"-", "_"}});
}

std::span<const Setting> AllSettings() { return kSettings; }

SettingTexts ReadEnvironment(Setting::Reader reader) {
  SettingTexts texts;
  for (const Setting& setting : kSettings) {
    if ((setting.readers & reader) == 0) continue;
    const char* const value = std::getenv(setting.Variable().c_str());
    if (value == nullptr || *value == '\0') continue;
    std::vector<std::string>& items = texts[std::string(setting.name)];
    if (setting.kind == kList) {
      items = absl::StrSplit(value, ',');
    } else {
      items.emplace_back(value);
    }
  }
  return texts;
}

StatusOr<Settings> ParseSettings(const SettingTexts& texts) {
  Settings settings;
  for (const auto& [name, values] : texts) {
    const auto* const setting = std::ranges::find(kSettings, name, &Setting::name);
    if (setting == kSettings.end()) {
      return ArgumentError("there is no setting {}; weightd --help lists them", Quote(name));
    }
    if (setting->kind != kList && values.size() != 1) {
      return ArgumentError("{} takes one value", name);
    }
    for (const std::string& value : values) {
      if (const Status status = setting->apply(settings, value); !status.ok()) {
        return WithContext(status, fmt::format("{} ({})", name, setting->Variable()));
      }
    }
  }
  if (settings.on_demand && !texts.contains("idle-exit"))
    settings.idle_exit = std::chrono::minutes(10);
  return settings;
}

}  // namespace weightd
