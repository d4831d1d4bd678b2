#include "plugin/command_line/settings.hpp"

#include <grp.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::plugin {

namespace {

bool is_member(const std::string& name) {
    const group* entry = getgrnam(name.c_str());
    return entry != nullptr && (entry->gr_gid == getgid() || group_member(entry->gr_gid) != 0);
}

}  // namespace

Settings parse_settings(const std::vector<std::string>& arguments) {
    Settings settings;
    for (const std::string& argument : arguments) {
        const size_t equals = argument.find('=');
        const std::string key = argument.substr(0, equals);
        const std::string value = equals == std::string::npos ? "" : argument.substr(equals + 1);
        const bool is_switch = value == "on" || value == "off";
        if (key == "config" && value.starts_with('/')) {
            settings.site_directory = value;
        } else if (key == "option" && !value.empty()) {
            settings.option = value;
        } else if (key == "pyxis_options" && is_switch) {
            settings.pyxis_options = value == "on";
        } else if (key == "guard" && is_switch) {
            settings.guard = value == "on";
        } else if (key == "feature" && !value.empty()) {
            settings.feature = value;
        } else if (key == "partitions" && !value.empty()) {
            settings.partitions = split(value, ',');
        } else if (key == "groups" && !value.empty()) {
            settings.groups = split(value, ',');
        } else {
            settings.mistake = argument;
        }
    }
    return settings;
}

void check_access(const Settings& settings, const std::string& partition) {
    if (!settings.mistake.empty()) {
        throw Error("plugstack.conf gives Brolga the wrong argument " + quote(settings.mistake),
                    "an admin can write config=/DIR, option=NAME, pyxis_options=on|off, "
                    "guard=on|off, feature=NAME, partitions=A,B or groups=A,B");
    }
    const auto& groups = settings.groups;
    if (!groups.empty() && std::none_of(groups.begin(), groups.end(), is_member)) {
        throw Error("this site offers containers only to the groups " + joined(groups, ", "),
                    "ask an admin to add you to one");
    }
    const auto& partitions = settings.partitions;
    if (!partitions.empty() && !partition.empty() &&
        std::find(partitions.begin(), partitions.end(), partition) == partitions.end()) {
        throw Error("this site does not offer containers in the partition " + quote(partition),
                    "use --partition with one of " + joined(partitions, ", "));
    }
}

}  // namespace brolga::plugin
