#include "runtime/results/changes_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "join/save_target.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/pull/acquire.hpp"
#include "parallax/squashfs/reader.hpp"
#include "parallax/squashfs/snapshot.hpp"

namespace brolga::runtime {

namespace {

using parallax::Content;
using parallax::Header;
using Paths = std::set<std::string, std::less<>>;

/// The file ends with this, and then the manifest's size in as many decimal digits as this.
constexpr std::string_view end_mark = "brolga-changes-1";
constexpr size_t size_digits = 16;

uint64_t size_of(int fd) {
    return std::max<off_t>(lseek(fd, 0, SEEK_END), 0);
}

bool lies_in_any(std::string_view path, const Paths& paths) {
    for (; !path.empty(); path = parallax::split_path(path).first) {
        if (paths.contains(path)) {
            return true;
        }
    }
    return false;
}

}  // namespace

void write_changes(const Container& container, const Baseline& baseline, const Changes& changes,
                   int out_fd) {
    parallax::convert_directory(container.paths.root, container.image.config, out_fd, {},
                                changes.left_out, changes.cleaned);
    const parallax::Image& image = container.image;
    struct stat base {};
    stat(baseline.image_file.c_str(), &base);
    const std::string manifest =
        wire::pack({"changes", image.name, image.digest, image.path, join::file_version(base),
                    wire::pack(changes.removed)});
    lseek(out_fd, 0, SEEK_END);
    write_all(out_fd, fmt::format("{}{}{:0{}}", manifest, end_mark, manifest.size(), size_digits),
              "the file of changes");
}

ChangesManifest read_manifest(int changes_fd, const std::string& name) {
    const size_t end_size = end_mark.size() + size_digits;
    const std::string end = read_tail(changes_fd, end_size);
    const auto size = end.starts_with(end_mark) ? parse_number<size_t>(end.substr(end_mark.size()))
                                                : std::nullopt;
    const auto words = size && *size < size_of(changes_fd)
                           ? wire::unpack(read_tail(changes_fd, *size + end_size).substr(0, *size))
                           : std::nullopt;
    const auto removed = words && words->size() == 6 ? wire::unpack(words->back()) : std::nullopt;
    if (!words || !removed) {
        throw Error(quote(name) + " does not hold a container's changes, or is damaged",
                    "name the file ending in \".changes\" that an unfinished save has left");
    }
    return {(*words)[1], (*words)[2], (*words)[3], (*words)[4], *removed};
}

void apply_changes(const parallax::Image& base, int changes_fd, const std::string& name,
                   int out_fd) {
    const ChangesManifest manifest = read_manifest(changes_fd, name);
    const std::string config = parallax::normalise_path(parallax::embedded_config_path);
    // What the base loses, with all that is below it.
    Paths hidden{config};
    for (const std::string& path : manifest.removed) {
        hidden.insert(parallax::normalise_path(path));
    }
    Paths directories;
    parallax::Snapshot snapshot(out_fd, {}, [] {
        if (parallax::interrupted) {
            throw parallax::Cancelled();
        }
    });

    parallax::SquashfsReader changed(changes_fd, quote(name), 0, size_of(changes_fd));
    changed.walk([&](Header& header, Content& content, uint64_t inode) {
        (header.kind == parallax::Kind::directory ? directories : hidden).insert(header.path);
        if (header.path != config) {
            snapshot.add(header, content, parallax::Snapshot::FileId{0, inode});
        }
    });
    const Fd file = open_file(base.path, O_RDONLY);
    parallax::SquashfsReader(file.get(), quote(manifest.name), base.offset,
                             size_of(file.get()) - base.offset)
        .walk([&](Header& header, Content& content, uint64_t inode) {
            if (!directories.contains(header.path) && !lies_in_any(header.path, hidden)) {
                snapshot.add(header, content, parallax::Snapshot::FileId{1, inode});
            }
        });
    snapshot.finish(changed.read_file(config).value_or("{}"));
}

}  // namespace brolga::runtime
