#include "join/export_list.hpp"

#include <strings.h>

#include <vector>

namespace brolga::join {

namespace {

/// A comma within quotes separates nothing. Only quotes around a whole entry are taken off.
std::vector<std::string> entries_of(std::string_view text) {
    std::vector<std::string> entries(1);
    bool in_single = false;
    bool in_double = false;
    for (const char letter : text) {
        in_single = in_single != (letter == '\'');
        in_double = in_double != (letter == '"');
        if (letter == ',' && !in_single && !in_double) {
            entries.emplace_back();
        } else {
            entries.back() += letter;
        }
    }
    for (std::string& entry : entries) {
        if (entry.size() > 1 && (entry[0] == '\'' || entry[0] == '"') && entry.back() == entry[0]) {
            entry = entry.substr(1, entry.size() - 2);
        }
    }
    return entries;
}

}  // namespace

ExportList parse_export_list(std::string_view text) {
    ExportList list{.all = text.empty()};
    for (const std::string& entry : entries_of(text)) {
        const size_t equals = entry.find('=');
        if (strcasecmp(entry.c_str(), "NONE") == 0) {
            break;
        }
        if (strcasecmp(entry.c_str(), "ALL") == 0) {
            list.all = true;
        } else if (equals == std::string::npos) {
            list.names.insert(entry);
        } else if (equals > 0) {
            list.values[entry.substr(0, equals)] = entry.substr(equals + 1);
        }
    }
    return list;
}

}  // namespace brolga::join
