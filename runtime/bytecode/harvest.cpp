#include "runtime/bytecode/harvest.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/fd_path.hpp"
#include "base/text.hpp"
#include "parallax/fuse/bytecode_file.hpp"
#include "runtime/bytecode/pyc.hpp"
#include "runtime/layer/baseline.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

using namespace std::chrono_literals;
using Status = struct stat;
using parallax::fuse::bytecode_folder;
using parallax::fuse::max_pyc_size;

/// Python does not notice when a full layer cuts a .pyc file short, which it does between sectors.
constexpr off_t sector_size = 512;

std::string in_keeper(const Container& container, const std::string& path) {
    return fmt::format("/proc/{}/root{}", container.keeper, path);
}

std::string covered_list(const Container& container) {
    return in_keeper(container, container.paths.directory + "/covered-sources");
}

/// The lines of the table of mounts that may be about a source.
std::string mounts_on_sources(pid_t process) {
    std::string lines;
    for (const std::string& line :
         split(read_file(fmt::format("/proc/{}/mountinfo", process), 64 << 20), '\n')) {
        lines += line.find(".py ") != std::string::npos ? line + "\n" : "";
    }
    return lines;
}

std::string as_in_mount_table(const std::string& path) {
    std::string field = " ";
    for (const char each : path) {
        const bool is_escaped = std::string_view(" \t\n\\").find(each) != std::string_view::npos;
        field += is_escaped ? fmt::format("\\{:03o}", int{each}) : std::string(1, each);
    }
    return field + " ";
}

/// With a mode of 0 if it cannot be examined.
Status examined(const Fd& root, const std::string& path) {
    Status status{};
    fstatat(root.get(), ("." + path).c_str(), &status, AT_SYMLINK_NOFOLLOW);
    return status;
}

std::optional<std::string> contents(const Fd& root, const std::string& path) try {
    const Fd file = open_in_root(root.get(), path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    return file ? std::optional(read_all(file.get(), max_pyc_size, path)) : std::nullopt;
} catch (const Error&) {
    return std::nullopt;
}

/// A .pyc file in the writable layer. Paths are as the container sees them.
struct Candidate {
    std::string path;
    PycName name;
    std::string source;
    parallax::fuse::PycPlace place;
    uint32_t replaces = 0;
    std::pair<time_t, long> written;
};

class Harvester {
public:
    Harvester(const Container& container, const std::string& cache, const std::string& image_key)
        : upper_(open_file(in_keeper(container, container.paths.upper), O_PATH)),
          image_(open_file(in_keeper(container, container.paths.image), O_PATH)),
          root_(open_file(in_keeper(container, container.paths.root), O_PATH)),
          cached_inodes_(path_of(image_)),
          covered_(mounts_on_sources(container.anchor) +
                   read_file_if_exists(covered_list(container), 64 << 20).value_or("")),
          cache_(cache),
          image_key_(image_key),
          known_(parallax::fuse::BytecodeFile::open(cache)) {
        if (known_.image_key != image_key) {
            known_ = {};
        }
    }

    size_t harvest() {
        const Deadline end = Deadline::after(2s);
        search("", Deadline::after(1s));
        // The order of the imports is the one in which the cache will be read.
        std::sort(candidates_.begin(), candidates_.end(),
                  [](const auto& one, const auto& other) { return one.written < other.written; });
        std::optional<parallax::fuse::BytecodeWriter> writer;
        for (const Candidate& each : candidates_) {
            if (end.passed()) {
                break;
            }
            const auto mtime = static_cast<uint32_t>(examined(image_, each.source).st_mtime);
            if (const auto pyc = checked_bytecode(each, mtime)) {
                (writer ? *writer : writer.emplace(cache_, image_key_))
                    .add(each.place, each.replaces, mtime, *pyc);
            }
        }
        return writer ? writer->publish() : 0;
    }

private:
    std::vector<std::string> names_of(const std::string& directory, fs::file_type type) const {
        std::vector<std::string> names;
        std::error_code error;
        for (fs::directory_iterator entry(path_of(upper_) + directory, error), end;
             !error && entry != end; entry.increment(error)) {
            std::error_code gone;
            if (!entry->is_symlink(gone) &&
                (type == fs::file_type::directory ? entry->is_directory(gone)
                                                  : entry->is_regular_file(gone))) {
                names.push_back(entry->path().filename());
            }
        }
        return names;
    }

    /// Visits the directories that both the layer and the image have.
    void search(const std::string& directory, Deadline deadline) {
        // fuse-overlayfs marks a directory that was made anew, but can still find the old files.
        if (examined(upper_, directory + "/.wh..wh..opq").st_mode != 0) {
            return;
        }
        for (const std::string& name : names_of(directory, fs::file_type::directory)) {
            if (deadline.passed()) {
                return;
            }
            const std::string path = fmt::format("{}/{}", directory, name);
            if (name == bytecode_folder) {
                search_folder(directory, path);
            } else if (S_ISDIR(examined(image_, path).st_mode)) {
                search(path, deadline);
            }
        }
    }

    void search_folder(const std::string& directory, const std::string& folder) {
        const Status own = examined(image_, folder);
        if (own.st_mode != 0 && !S_ISDIR(own.st_mode)) {
            return;
        }
        const bool needs_folder = own.st_mode == 0 || cached_inodes_.contains(own.st_ino);
        const auto number =
            static_cast<uint32_t>(needs_folder ? examined(image_, directory).st_ino : own.st_ino);
        for (const std::string& name : names_of(folder, fs::file_type::regular)) {
            if (const auto parsed = parse_pyc_name(name)) {
                consider({.path = fmt::format("{}/{}", folder, name),
                          .name = *parsed,
                          .source = fmt::format("{}/{}", directory, parsed->source),
                          .place = {number, needs_folder, name}},
                         own.st_mode != 0);
            }
        }
    }

    void consider(Candidate candidate, bool has_folder) {
        const Status shown = has_folder ? examined(image_, candidate.path) : Status{};
        if (const auto known = known_.index.find(candidate.place); known != known_.index.end()) {
            // A step compiles what it was shown only if that was damaged, or its source was
            // changed.
            if (shown.st_mode == 0 || known_.is_intact(known->second)) {
                return;
            }
        }
        const Status status = examined(upper_, candidate.path);
        if ((shown.st_mode == 0 || S_ISREG(shown.st_mode)) && status.st_size % sector_size != 0) {
            candidate.replaces = cached_inodes_.contains(shown.st_ino) ? 0 : shown.st_ino;
            candidate.written = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
            candidates_.push_back(std::move(candidate));
        }
    }

    /// Whatever a step does to a file leaves something in the layer, even if it is undone. The
    /// removal of a directory above it shows in the overlay.
    bool is_images_own(const std::string& source) const {
        const std::string whiteout = std::string(source).insert(source.rfind('/') + 1, ".wh.");
        return examined(upper_, whiteout).st_mode == 0 &&
               S_ISREG(examined(image_, source).st_mode) &&
               S_ISREG(examined(root_, source).st_mode) && examined(upper_, source).st_mode == 0 &&
               errno == ENOENT && covered_.find(as_in_mount_table(source)) == std::string::npos;
    }

    /// False for bytecode that was copied from beside another file of the same time and size.
    bool records_its_source(const Candidate& candidate, std::string_view pyc) const {
        const std::vector<std::string> paths = recorded_sources(pyc, candidate.name);
        return std::any_of(paths.begin(), paths.end(), [&](const std::string& path) {
            if (path == candidate.source) {
                return true;
            }
            const Fd file = open_in_root(root_.get(), path, O_PATH);
            return file && name_of(file) == name_of(root_).concat(candidate.source);
        });
    }

    std::optional<std::string> checked_bytecode(const Candidate& candidate, uint32_t mtime) const {
        // It is read first, so that the source cannot be changed and compiled after its check.
        auto pyc = contents(upper_, candidate.path);
        auto text = pyc && is_images_own(candidate.source) ? contents(image_, candidate.source)
                                                           : std::nullopt;
        if (!text) {
            return std::nullopt;
        }
        const PythonSource source{std::move(*text), mtime};
        // The image's own bytecode gives way only if Python would never use it.
        if (candidate.replaces != 0 && !known_.index.contains(candidate.place) &&
            !has_stale_timestamp(contents(image_, candidate.path).value_or(""), source)) {
            return std::nullopt;
        }
        return records_its_source(candidate, *pyc) && bind_to_source(*pyc, candidate.name, source)
                   ? std::move(pyc)
                   : std::nullopt;
    }

    Fd upper_;
    Fd image_;
    Fd root_;
    CachedInodes cached_inodes_;
    std::string covered_;
    std::string cache_;
    std::string image_key_;
    parallax::fuse::BytecodeFile known_;
    std::vector<Candidate> candidates_;
};

}  // namespace

bool may_have_new_bytecode(const Container& container) {
    constexpr int most_names = 1000;
    std::error_code error;
    fs::recursive_directory_iterator entry(in_keeper(container, container.paths.upper), error);
    for (int seen = 0; !error && entry != fs::end(entry); entry.increment(error)) {
        if (entry->path().filename() == bytecode_folder || ++seen == most_names) {
            return true;
        }
    }
    return error == std::errc::permission_denied;
}

void note_covered_sources(const Container& container, pid_t process) try {
    if (const std::string lines = mounts_on_sources(process); !lines.empty()) {
        write_all(open_file(covered_list(container), O_WRONLY | O_CREAT | O_APPEND).get(), lines,
                  "the container's list of covered sources");
    }
} catch (const Error&) {
    // The list shares its memory with the layer, which may be full.
    withdraw_bytecode_note(container);
}

size_t harvest_bytecode(const Container& container, const BytecodeCache& cache) {
    if (!noted_bytecode_cache(container)) {
        return 0;
    }
    const std::string key = key_of(container.image, read_baseline(container).image_file);
    if (!cache.image_key.empty() && key != cache.image_key) {
        throw Error("the image's file has changed");
    }
    return Harvester(container, cache.path, key).harvest();
}

}  // namespace brolga::runtime
