// Findings as text for people, and as the JSON in which one node reports to another.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/doctor/doctor.hpp"
#include "ctl/json.hpp"

namespace brolga::ctl::doctor {

namespace {

constexpr std::array status_names{"ok", "skipped", "warning", "error"};
constexpr std::array status_colours{Colour::green, Colour::dim, Colour::yellow, Colour::red};

}  // namespace

Findings parse_report(const Output& output) {
    const Json report = Json::parse(output.out, nullptr, false);
    if (!report.is_array()) {
        throw complaint("\"brolga doctor\" did not run", output,
                        "install Brolga at the same path on every node, readable by all users");
    }
    Findings findings;
    for (const Json& each : report) {
        const auto status = std::find(status_names.begin(), status_names.end() - 1,
                                      each.at("status").get<std::string>());
        findings.push_back({each.at("node"), each.at("check"),
                            static_cast<Status>(status - status_names.begin()), each.at("message"),
                            each.at("fix")});
    }
    return findings;
}

void print_report(const Findings& findings) {
    Json report = Json::array();
    for (const Finding& finding : findings) {
        report.push_back({{"node", finding.node},
                          {"check", finding.check},
                          {"status", status_names.at(static_cast<size_t>(finding.status))},
                          {"message", finding.message},
                          {"fix", finding.fix}});
    }
    print_json(report);
}

void print_finding(const Finding& finding) {
    const auto status = static_cast<size_t>(finding.status);
    const std::string text = finding.message + (finding.fix.empty() ? "" : "\nfix: " + finding.fix);
    fmt::print("{} {:16} {}\n",
               paint(fmt::format("{:8}", status_names.at(status)), status_colours.at(status),
                     wants_colour(STDOUT_FILENO)),
               finding.check, joined(split(text, '\n'), "\n" + std::string(26, ' ')));
}

void print_partition(const Findings& findings) {
    std::map<std::pair<std::string, std::string>, std::pair<Finding, std::vector<std::string>>>
        shared;
    std::set<std::string> nodes;
    std::set<std::string> unready;
    for (const Finding& finding : findings) {
        nodes.insert(finding.node);
        if (finding.status == Status::error ||
            (finding.status == Status::warning && finding.check == "node")) {
            unready.insert(finding.node);
        }
        if (finding.status >= Status::warning) {
            auto& [first, where] = shared[{finding.check, finding.message}];
            first = finding;
            where.push_back(finding.node);
        }
    }
    for (auto& [key, group] : shared) {
        group.first.message = joined(group.second, ",") + ": " + group.first.message;
        print_finding(group.first);
    }
    fmt::print("{} of {} nodes are ready.\n", nodes.size() - unready.size(), nodes.size());
}

}  // namespace brolga::ctl::doctor
