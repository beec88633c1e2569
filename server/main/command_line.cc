#include "server/main/command_line.h"

#include <CLI/CLI.hpp>
#include <filesystem>

#include "common/base/text.h"
#include "common/base/version.h"
#include "common/config/user_socket.h"
#include "server/main/config_file.h"
#include "server/metrics/http_server.h"

namespace weightd {
namespace {

constexpr const char* kFooter =
    R"(Each flag is also a variable, such as WEIGHTD_HOST_BUDGET, and a key of the config file.
Sizes take bytes, GB and GiB.

Examples:
  weightd --host-budget 8GiB
  weightd --socket /run/weightd/weightd.sock --group ml --model llama=/models/llama --pin llama

Exit codes: 0 stopped, 1 could not start, 2 bad settings, 3 another daemon has the socket.)";

void AddFlags(CLI::App& app, SettingTexts& flags) {
  for (const Setting& setting : AllSettings()) {
    if ((setting.readers & Setting::kDaemon) == 0) continue;
    const std::string name(setting.name);
    const std::string help(setting.help);
    if (setting.kind == Setting::Kind::kSwitch) {
      app.add_flag_callback("--" + name, [&flags, name] { flags[name] = {"true"}; }, help);
      continue;
    }
    const auto store = [&flags, name](const CLI::results_t& values) {
      flags[name] = values;
      return true;
    };
    app.add_option("--" + name, store, help)
        ->type_name(std::string(setting.placeholder))
        ->multi_option_policy(setting.kind == Setting::Kind::kList
                                  ? CLI::MultiOptionPolicy::TakeAll
                                  : CLI::MultiOptionPolicy::TakeLast);
  }
}

// Checks what no single setting can, and frees paths from the working folder.
Status Complete(Settings& settings) {
  for (const auto* models : {&settings.preloads, &settings.pins}) {
    for (const ModelOnDevice& model : *models) {
      if (settings.models.contains(model.name)) continue;
      return ArgumentError("no model is named {}; add --model NAME=PATH", Quote(model.name));
    }
  }
  for (auto& [name, path] : settings.models) path = std::filesystem::absolute(path);
  if (!settings.feature_file.empty()) {
    settings.feature_file = std::filesystem::absolute(settings.feature_file);
  }
  if (!settings.http.empty()) WEIGHTD_RETURN_IF_ERROR(ParseHttpAddress(settings.http).status());
  if (settings.socket.empty()) {
    WEIGHTD_ASSIGN_OR_RETURN(settings.socket, UserSocketPath());
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::optional<Settings>> ReadDaemonSettings(int argc, char** argv) {
  CLI::App app("Loads model checkpoints once and lends them to other processes.", "weightd");
  app.footer(kFooter);
  app.set_version_flag("--version", fmt::format("weightd {}", Version()));
  SettingTexts texts;
  AddFlags(app, texts);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& printed) {
    app.exit(printed);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return ArgumentError("{}; see weightd --help", Printable(error.what()));
  }
  // merge() keeps what is already there.
  texts.merge(ReadEnvironment(Setting::kDaemon));
  if (const auto config = texts.find("config"); config != texts.end()) {
    WEIGHTD_ASSIGN_OR_RETURN(SettingTexts from_file, ReadConfigFile(config->second.back()));
    texts.merge(from_file);
  }
  WEIGHTD_ASSIGN_OR_RETURN(Settings settings, ParseSettings(texts));
  WEIGHTD_RETURN_IF_ERROR(Complete(settings));
  return settings;
}

}  // namespace weightd
