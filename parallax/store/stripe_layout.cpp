#include "parallax/store/stripe_layout.hpp"

#include <fmt/core.h>
#include <sys/statfs.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

StripeLayout::StripeLayout(const std::string& directory, const Options& options)
    : options_(options) {
    constexpr long lustre_magic = 0x0BD00BD0;
    struct statfs filesystem {};
    if ((options.stripe_count != 0 || options.stripe_size != 0) &&
        statfs(directory.c_str(), &filesystem) == 0 && filesystem.f_type == lustre_magic &&
        set({"-c", std::to_string(options.stripe_count), "-S", std::to_string(options.stripe_size),
             directory})) {
        directory_ = directory;
    }
}

StripeLayout::~StripeLayout() {
    if (!directory_.empty()) {
        set({"-d", directory_});
    }
}

bool StripeLayout::set(std::vector<std::string> arguments) const noexcept {
    try {
        arguments.insert(arguments.begin(), {"lfs", "setstripe"});
        const Output result = run({.argv = arguments, .env = options_.variables},
                                  Deadline::after(std::chrono::seconds(30)));
        if (result.status != 0) {
            throw Error(std::string(trim(result.err)));
        }
        return true;
    } catch (const std::exception& error) {
        log::warn(fmt::format("cannot set the Lustre stripe layout: {}", error.what()));
        return false;
    }
}

}  // namespace brolga::parallax
