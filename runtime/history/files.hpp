#pragma once

#include <vector>

#include "runtime/history/entry.hpp"

// A user's history is a private directory with a file for each entry, since nodes cannot safely
// append to one file on NFS.
namespace brolga::runtime {

/// Adds a file, unless the job has one for that environment. Gives false if no directory took it.
bool add_to_history(const HistoryEntry& entry, const Variables& variables);

/// Oldest first. Warns of entries that are damaged.
std::vector<HistoryEntry> read_history(const Variables& variables);

/// Where the files go: the first of these that can be written to.
std::vector<std::string> history_directories(const Variables& variables);

inline constexpr size_t history_limit = 5000;

}  // namespace brolga::runtime
