#include "parallax/common/options.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

PullPolicy parse_pull_policy(const std::string& name) {
    static const std::map<std::string, PullPolicy> policies{{"missing", PullPolicy::missing},
                                                            {"newer", PullPolicy::newer},
                                                            {"always", PullPolicy::always},
                                                            {"never", PullPolicy::never}};
    if (!policies.contains(name)) {
        throw UsageError(quote(name) + " is not a pull policy",
                         "use missing, newer, always or never");
    }
    return policies.at(name);
}

StoreKind Options::kind_of(const std::string& store) const {
    const auto found = store_kinds.find(store);
    return found == store_kinds.end() ? StoreKind::chosen : found->second;
}

}  // namespace brolga::parallax
