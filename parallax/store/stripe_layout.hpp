#pragma once

#include <string>
#include <vector>

#include "parallax/common/options.hpp"

namespace brolga::parallax {

/// While it lives, files that are made in a directory on Lustre get the site's stripe layout.
class StripeLayout {
public:
    StripeLayout(const std::string& directory, const Options& options);
    StripeLayout(const StripeLayout&) = delete;
    StripeLayout& operator=(const StripeLayout&) = delete;
    /// The small files that follow would only be slower for it.
    ~StripeLayout();

private:
    bool set(std::vector<std::string> arguments) const noexcept;

    const Options& options_;
    std::string directory_;
};

}  // namespace brolga::parallax
