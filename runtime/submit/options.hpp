#pragma once

#include <optional>
#include <string>
#include <vector>

#include "edf/edf.hpp"
#include "runtime/common/request.hpp"

namespace brolga::runtime {

/// One of the plugin's options, from "name=value".
struct Option {
    explicit Option(const std::string& text)
        : name(text.substr(0, text.find('='))),
          value(text.substr(std::min(name.size() + 1, text.size()))) {}

    std::string name;
    std::string value;
};

std::optional<std::string> last_value(const std::vector<std::string>& options,
                                      const std::vector<std::string_view>& names);
/// The last --environment or --edf.
std::optional<std::string> named_edf(const std::vector<std::string>& options);

/// The request that a list of options makes on top of `request`, with nothing checked yet.
Request apply_options(Request request, const std::vector<std::string>& options,
                      const edf::Context& context, const edf::Site& site);

/// Options that describe a container are a mistake where there will be none.
void refuse_orphan_options(const Request& request, const std::vector<std::string>& options);

/// Names each of the user's files with which Enroot would have changed the container.
void warn_of_enroot_files(const Variables& variables);

}  // namespace brolga::runtime
