#include "runtime/results/changes.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/fd_path.hpp"
#include "base/text.hpp"
#include "hooks/injection/registration.hpp"
#include "runtime/bytecode/cache.hpp"
#include "runtime/layer/mount_points.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

using Names = std::set<std::string>;

Names names_in(const std::string& directory) {
    Names names;
    std::error_code error;
    for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
        names.insert(entry->path().filename());
    }
    if (error && error != std::errc::no_such_file_or_directory) {
        throw SystemError("cannot list " + quote(directory), error.value());
    }
    return names;
}

bool is_real_directory(const std::string& path) {
    std::error_code absent;
    return fs::is_directory(fs::symlink_status(path, absent));
}

std::optional<std::string> read_in(const std::string& root, const std::string& path) {
    const Fd file = open_in_root(open_file(root, O_PATH).get(), path, O_RDONLY | O_NONBLOCK);
    return file ? std::optional(read_all(file.get(), size_t{1} << 30, path)) : std::nullopt;
}

std::string account_name(const std::string& line) {
    return line.substr(0, line.find(':'));
}

/// Takes out of `now` the accounts that `at_start` has beyond `original`, and puts back those that
/// they displaced.
std::string undo_accounts(const std::string& original, const std::string& at_start,
                          const std::string& now) {
    std::vector<std::string> lines = split(now, '\n');
    const std::vector<std::string> before = split(original, '\n');
    const std::vector<std::string> after = split(at_start, '\n');
    const Names originals(before.begin(), before.end());
    const Names lines_at_start(after.begin(), after.end());
    std::vector<std::string> displaced;
    std::copy_if(before.begin(), before.end(), std::back_inserter(displaced),
                 [&](const std::string& line) { return !lines_at_start.contains(line); });
    const auto named_as = [](const std::string& line) {
        return [name = account_name(line)](const auto& each) { return account_name(each) == name; };
    };
    for (const std::string& line : after) {
        if (!originals.contains(line)) {
            // An edit to an account that the image has too, such as root's, is the user's.
            const bool is_images = std::any_of(displaced.begin(), displaced.end(), named_as(line));
            std::erase_if(lines, [&](const std::string& each) {
                return is_images ? each == line : named_as(line)(each);
            });
        }
    }
    for (const std::string& line : displaced) {
        if (std::none_of(lines.begin(), lines.end(), named_as(line))) {
            const auto place = std::find(before.begin(), before.end(), line) - before.begin();
            lines.insert(lines.begin() + std::min(place, std::ssize(lines)), line);
        }
    }
    return lines.empty() ? "" : joined(lines, "\n") + "\n";
}

class Finder {
public:
    Finder(const Container& container, const Baseline& baseline, const Variables& variables,
           Homes homes)
        : baseline_(baseline),
          root_(container.paths.root),
          lower_(container.paths.image),
          upper_(container.paths.upper),
          cached_(lower_) {
        for (const char* path : {"/tmp", "/var/tmp"}) {
            add_resolved(private_, path);
        }
        for (const Variables* each : {&container.variables, &variables}) {
            add_resolved(private_, value_or(*each, "TMPDIR"));
            add_resolved(homes_, value_or(*each, "HOME"));
        }
        // Software is installed in root's home, so only its hidden files are private.
        homes_.erase(roots_home);
        for (const std::string& name : names_in(root_ + "/root")) {
            if (name.starts_with('.') && homes == Homes::left_out) {
                homes_.insert("/root/" + name);
            }
        }
        private_.insert(homes_.begin(), homes_.end());
    }

    Changes find() {
        const hooks::Residue residue = hooks::residue_in(root_);
        private_.insert(residue.added.begin(), residue.added.end());
        changes_.any = visit("", true, false) || !changes_.removed.empty();
        changes_.cleaned = residue.restored;
        for (const auto& [file, at_start] : baseline_.accounts) {
            // useradd and its kin keep the previous version under the second name.
            for (const std::string& path : {file, file + "-"}) {
                if (const auto now = read_in(root_, path)) {
                    changes_.cleaned[path] =
                        undo_accounts(read_in(lower_, file).value_or(""), at_start, *now);
                }
            }
        }
        return std::move(changes_);
    }

private:
    void add_resolved(Names& directories, const std::string& path) const {
        const Fd directory = open_in_root(open_file(root_, O_PATH).get(), path, O_PATH);
        if (path.starts_with('/') && directory) {
            const std::string found = name_of(directory);
            if (found.size() > root_.size()) {
                directories.insert(found.substr(root_.size()));
            }
        }
    }

    bool is_as_at_start(const std::string& path, const std::string& state) const {
        const auto before = baseline_.states.find(path);
        return before != baseline_.states.end() && before->second == state;
    }

    /// Without the cached bytecode that is shown among them.
    Names images_names(const std::string& directory) const {
        Names names = names_in(lower_ + directory);
        std::erase_if(names, [&](const std::string& name) {
            struct stat status {};
            return (name == "__pycache__" || name.ends_with(".pyc")) &&
                   lstat(fmt::format("{}{}/{}", lower_, directory, name).c_str(), &status) == 0 &&
                   cached_.contains(status.st_ino);
        });
        return names;
    }

    /// Gives whether the directory holds anything to save. Of a private one, only removals count.
    bool visit(const std::string& directory, bool is_in_image, bool is_private) {
        const std::map<std::string, std::string> states = layer_states(upper_ + directory);
        const Names present = names_in(root_ + directory);
        const Names images = is_in_image ? images_names(directory) : Names();
        for (const std::string& name : images) {
            const std::string path = fmt::format("{}/{}", directory, name);
            if (!present.contains(name) && !is_as_at_start(path, "removed")) {
                changes_.removed.push_back(path);
            }
        }
        bool holds_changes = false;
        for (const std::string& name : present) {
            const std::string path = fmt::format("{}/{}", directory, name);
            const auto state = states.find(name);
            if (state != states.end() && is_changed(path, state->second, images.contains(name),
                                                    is_private || private_.contains(path))) {
                holds_changes = true;
            } else if (!is_private) {
                changes_.left_out.push_back(path);
            }
        }
        return holds_changes;
    }

    bool is_changed(const std::string& path, const std::string& state, bool is_in_image,
                    bool is_private) {
        const bool differs =
            !is_as_at_start(path, state) && !is_untouched_mount_point(root_ + path);
        if (!is_directory_state(state)) {
            if (differs && std::any_of(homes_.begin(), homes_.end(),
                                       [&](const auto& home) { return is_within(path, home); })) {
                changes_.in_home = path;
            }
            return differs && !is_private;
        }
        const bool was_directory = is_in_image && is_real_directory(lower_ + path);
        const bool holds_changes = visit(path, was_directory, is_private);
        std::error_code gone;
        // The layer has a copy of every directory above one that was written to.
        const bool is_copy = was_directory && fs::status(lower_ + path, gone).permissions() ==
                                                  fs::status(root_ + path, gone).permissions();
        return !is_private && (holds_changes || (differs && !is_copy));
    }

    const Baseline& baseline_;
    std::string root_;
    std::string lower_;
    std::string upper_;
    CachedInodes cached_;
    Names homes_;
    Names private_;
    Changes changes_;
};

}  // namespace

Changes find_changes(const Container& container, const Baseline& baseline,
                     const Variables& variables, Homes homes) {
    return Finder(container, baseline, variables, homes).find();
}

}  // namespace brolga::runtime
