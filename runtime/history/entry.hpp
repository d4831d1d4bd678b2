#pragma once

#include <optional>
#include <string>

#include "runtime/common/container.hpp"
#include "runtime/common/request.hpp"

namespace brolga::runtime {

/// What a job ran. Its steps with the same environment share the first one's entry.
struct HistoryEntry {
    std::string cluster;
    uint32_t job = 0;
    /// Such as "27_1" for an element of an array; otherwise empty.
    std::string alias;
    std::string step;
    std::string job_name;
    int64_t time = 0;
    std::string image;
    std::string digest;
    /// For an image file, its `join::file_version`.
    std::string file_version;
    /// As it was named at submission; empty if there were only options.
    std::string edf_name;
    /// An EDF that runs the same environment.
    std::string edf;
};

HistoryEntry describe_step(const join::Step& step, const Request& request,
                           const Container& container);

std::string to_json(const HistoryEntry& entry);
/// Nothing if it is damaged.
std::optional<HistoryEntry> parse_history_entry(const std::string& text);

}  // namespace brolga::runtime
