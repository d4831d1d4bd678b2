#pragma once

#include <string>
#include <vector>

#include "hooks/feature.hpp"
#include "hooks/tree.hpp"

namespace brolga::hooks {

struct Choice {
    const Feature* feature = nullptr;
    /// What turned it on, such as "needed by nccl".
    std::string reason;
    /// False if nobody asked for it, so that the container starts even if it cannot be had.
    bool demanded = true;
};

/// Decides which features are on, from the annotations, the variables and what the node has.
class Selector {
public:
    Selector(Catalogue& catalogue, Tree& host, const Annotations& annotations)
        : catalogue_(catalogue), host_(host), annotations_(annotations) {}

    /// Each feature comes before those that it brings in. Throws if a demanded one is lacking.
    std::vector<Choice> select(const Variables& variables);
    /// Why this node cannot offer a feature; empty if it can.
    std::string lack(const Feature& feature);
    /// The variants that this node can offer.
    Names variants(const Feature& feature);
    std::string netstack(const Feature& feature);

private:
    void add(const Choice& choice);
    const Feature& named(const std::string& name, const Feature& by);
    std::string own_lack(const Feature& feature);
    /// As `lack`, for a feature that another would bring in.
    std::string obstacle(const Feature& feature);

    Catalogue& catalogue_;
    Tree& host_;
    const Annotations& annotations_;
    std::vector<Choice> chosen_;
    std::map<std::string, std::string> lacks_;
};

/// Refuses annotations that look like ours but that neither a feature nor one of the site's own
/// hook definitions knows: a slip there would silently cost the machine's speed.
void check_annotations(Catalogue& catalogue, const Annotations& annotations,
                       const Names& site_hooks_directories);

}  // namespace brolga::hooks
