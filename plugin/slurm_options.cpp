#include "plugin/slurm_options.hpp"

#include <fmt/core.h>
#include <getopt.h>
#include <slurm/slurm.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "join/protocol.hpp"

// Weak, as slurmstepd loads the plugin too. We know nothing of what is inside `opt`.
extern "C" {
struct SlurmOptions;
extern __attribute__((weak)) SlurmOptions opt;
__attribute__((weak)) bool slurm_option_isset(SlurmOptions*, const char* name);
__attribute__((weak)) char* slurm_option_get(SlurmOptions*, const char* name);
__attribute__((weak)) int slurm_option_set(SlurmOptions*, const char* name, const char* value,
                                           bool early);
__attribute__((weak)) option* slurm_option_table_create(SlurmOptions*, char** letters);
__attribute__((weak)) bool slurm_option_get_next_set(SlurmOptions*, char** name, char** value,
                                                     size_t* position);
extern __attribute__((weak)) slurm_conf_t slurm_conf;
__attribute__((weak)) void slurm_xfree_ptr(void* memory);
}

namespace brolga::plugin {

namespace {

constexpr unsigned most_components = 128;  // Slurm's own limit

bool are_shown() {
    return &opt != nullptr && slurm_option_isset != nullptr && slurm_option_get != nullptr &&
           slurm_option_set != nullptr && slurm_option_table_create != nullptr &&
           slurm_xfree_ptr != nullptr;
}

std::vector<option> all_options() {
    std::vector<option> options;
    if (!are_shown()) {
        return options;
    }
    char* letters = nullptr;
    option* table = slurm_option_table_create(&opt, &letters);
    for (const option* entry = table; entry != nullptr && entry->name != nullptr; ++entry) {
        options.push_back(*entry);
    }
    slurm_xfree_ptr(letters);
    slurm_xfree_ptr(table);
    return options;
}

/// From a list such as "0,2-3".
std::set<unsigned> parse_groups(const std::string& list) {
    std::set<unsigned> groups;
    for (const std::string& range : split(list, ',')) {
        const std::vector<std::string> ends = split(range, '-', true);
        const unsigned first = parse_number<unsigned>(ends.front()).value_or(0);
        const unsigned last = parse_number<unsigned>(ends.back()).value_or(first);
        for (unsigned group = first; group <= std::min(last, most_components); ++group) {
            groups.insert(group);
        }
    }
    return groups;
}

}  // namespace

bool is_called(std::string_view name) {
    return std::string_view(program_invocation_short_name).find(name) != std::string_view::npos;
}

bool has_slurm_option(const char* name) {
    return are_shown() && slurm_option_isset(&opt, name);
}

std::string slurm_option(const char* name) {
    char* text = are_shown() ? slurm_option_get(&opt, name) : nullptr;
    if (text == nullptr) {
        return "";
    }
    std::string value = text;
    slurm_xfree_ptr(text);
    // Slurm's word for an option that only its other commands have.
    return value == "invalid-context" ? "" : value;
}

void set_slurm_option(const char* name, const std::string& value) {
    if (!are_shown() ||
        slurm_option_set(&opt, name, value.empty() ? nullptr : value.c_str(), false) != 0) {
        throw Error(
            fmt::format("{} does not let Brolga set --{}", program_invocation_short_name, name),
            "tell an admin: Brolga may not know this release of Slurm");
    }
}

bool kills_stragglers() {
    bool kills = &slurm_conf != nullptr && slurm_conf.wait_time > 0;
    // Asked by name, Slurm would give sbatch's --wait.
    char* name = nullptr;
    char* value = nullptr;
    for (size_t position = 0; are_shown() && slurm_option_get_next_set != nullptr &&
                              slurm_option_get_next_set(&opt, &name, &value, &position);) {
        if (std::string_view(name) == "wait" && value != nullptr) {
            kills = parse_number<int>(value).value_or(0) > 0;
        }
        slurm_xfree_ptr(name);
        slurm_xfree_ptr(value);
    }
    return kills;
}

unsigned next_component_group() {
    // Slurm reads a component's options once for each group that it names.
    static std::set<unsigned> named;
    if (named.empty()) {
        named = parse_groups(slurm_option("het-group"));
    }
    return named.empty() ? 0 : named.extract(named.begin()).value();
}

bool takes_option(std::string_view name) {
    const std::vector<option> options = all_options();
    return std::any_of(options.begin(), options.end(),
                       [&](const option& each) { return each.name == name; });
}

void print_slurm_options() {
    for (const option& each : all_options()) {
        fmt::print("{} {} {} {}\n", join::option_mark, each.name, each.has_arg, each.val);
    }
}

}  // namespace brolga::plugin
