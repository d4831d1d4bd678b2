#include "runtime/common/unshare.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

int parse_namespaces(const std::string& list) {
    int flags = 0;
    for (const std::string& name : split(list, ',', true)) {
        const auto* found = std::find_if(optional_namespaces.begin(), optional_namespaces.end(),
                                         [&](const auto& each) { return each.name == name; });
        if (found == optional_namespaces.end()) {
            throw Error("--container-unshare: unknown namespace " + quote(name.substr(0, 40)),
                        "use net, ipc or uts");
        }
        flags |= found->flag;
    }
    return flags;
}

std::string namespace_list(int flags) {
    std::vector<std::string> names;
    for (const OptionalNamespace& each : optional_namespaces) {
        if ((flags & each.flag) != 0) {
            names.emplace_back(each.name);
        }
    }
    return joined(names, ",");
}

}  // namespace brolga::runtime
