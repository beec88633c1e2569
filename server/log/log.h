// The daemon's log, on standard error or in a file: one line for each event. Thread-safe.
#pragma once

#include <string>
#include <string_view>

namespace weightd {

void ConfigureLog(bool json);

// From now on the log and standard error go to `path`, if it can be written. A full file is renamed
// from NAME.log to NAME.1.log, over the one before.
void LogToFile(const std::string& path);

// `event` is one fixed word, such as "load". Users' text in `message` has been through Quote.
void LogInfo(std::string_view event, std::string_view message);
// Of a flood, only the first in each second are written.
void LogWarning(std::string_view event, std::string_view message);

}  // namespace weightd
