#include "parallax/fuse/assignment.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace brolga::parallax::fuse {

namespace {

constexpr std::string_view record_option = "--record=";

template <typename Either, typename Visit>
void for_each_option(Either& assignment, const Visit& visit) {
    visit("--keeps-records=", assignment.prefetch.keeps_records);
    visit("--nodes=", assignment.prefetch.nodes);
    visit("--inbox=", assignment.prefetch.inbox);
    visit("--sender=", assignment.prefetch.sender);
    visit("--memory=", assignment.prefetch.memory);
    visit("--bytecode=", assignment.bytecode);
    visit("--command=", assignment.command);
    visit("--control=", assignment.control);
    visit("--shelf=", assignment.shelf);
}

void assign(std::string& value, std::string_view text) {
    value = text;
}

void assign(bool& value, std::string_view text) {
    value = text == "true";
}

template <typename Number>
void assign(Number& value, std::string_view text) {
    value = parse_number<Number>(text).value_or(value);
}

}  // namespace

std::vector<std::string> to_options(const Assignment& assignment) {
    std::vector<std::string> options;
    const auto add = [&](std::string_view option, const auto& value) {
        options.push_back(fmt::format("{}{}", option, value));
    };
    for_each_option(assignment, add);
    for (const std::string& path : assignment.prefetch.records) {
        add(record_option, path);
    }
    return options;
}

Assignment take_options(std::vector<std::string>& words) {
    Assignment assignment;
    std::erase_if(words, [&](std::string_view word) {
        bool is_option = word.starts_with(record_option);
        if (is_option) {
            assignment.prefetch.records.emplace_back(word.substr(record_option.size()));
        }
        for_each_option(assignment, [&](std::string_view option, auto& value) {
            if (word.starts_with(option)) {
                assign(value, word.substr(option.size()));
                is_option = true;
            }
        });
        return is_option;
    });
    return assignment;
}

}  // namespace brolga::parallax::fuse
