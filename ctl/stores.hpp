#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ctl/command.hpp"
#include "parallax/pull/acquire.hpp"
#include "parallax/store/store.hpp"

// What the image subcommands share.
namespace brolga::ctl {

inline constexpr const char* images_group = "Images";

Argument store_argument(std::string* directory, const std::string& instead_of);
Argument platform_argument(std::string* platform);
Argument share_argument(std::string* share);
Argument json_argument(bool* json);

/// The site's options for this user; with a `store`, for that store alone.
parallax::Options store_options(const std::string& store, const std::string& share = {});
/// The stores to read. One that was named on the command line must exist.
std::vector<parallax::Store> stores_to_read(const parallax::Options& options, bool named);
/// The store to change, or nothing if it has not been made.
std::optional<parallax::Store> store_to_change(const parallax::Options& options, bool named);

/// Runs `body` so that Ctrl-C, SIGTERM or SIGHUP lets it clean up, and then ends the process by
/// that signal. A second one ends it at once.
int interruptibly(const std::function<int()>& body);
/// Calls `action` for each word, and reports its failures without stopping. Gives the exit status.
int for_each_word(const std::vector<std::string>& words,
                  const std::function<void(const std::string&)>& action);

}  // namespace brolga::ctl
