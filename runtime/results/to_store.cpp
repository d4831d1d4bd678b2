#include "runtime/results/to_store.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <map>
#include <set>

#include "base/fd_path.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/layers/tar_writer.hpp"
#include "parallax/squashfs/reader.hpp"
#include "runtime/results/changes_file.hpp"
#include "runtime/results/worker.hpp"

namespace brolga::runtime {

namespace {

using parallax::Header;
using parallax::Kind;

constexpr std::string_view whiteout_prefix = ".wh.";

struct NoContent : parallax::Content {
    void read(char* /*buffer*/, size_t /*size*/) override {}
};

/// Writes a container's changes as an OCI layer.
class LayerWriter {
public:
    LayerWriter(const Container& container, int out_fd)
        : root_(container.paths.root), tar_([out_fd](std::string_view bytes) {
              write_all(out_fd, bytes, "the layer of changes");
          }) {}

    void add_files(parallax::SquashfsReader&& changed) {
        const std::string config = parallax::normalise_path(parallax::embedded_config_path);
        changed.walk([&](Header& header, parallax::Content& content, uint64_t inode) {
            if (header.path.empty() || header.path == config) {
                return;
            }
            if (parallax::split_path(header.path).second.starts_with(whiteout_prefix)) {
                throw Error(quote("/" + header.path) +
                                " cannot be in a layer, where such a name marks a deletion",
                            "rename it, or save to a .sqsh file");
            }
            if (header.kind == Kind::directory) {
                directories_.insert(header.path);
            } else if (const auto [first, is_new] = names_.emplace(inode, header.path); !is_new) {
                header = {.kind = Kind::hard_link,
                          .path = header.path,
                          .link = first->second,
                          .mtime = header.mtime,
                          .mode = header.mode};
            }
            tar_.add(header, content);
        });
    }

    void add_removal(const std::string& removed) {
        const std::string path = parallax::normalise_path(removed);
        const auto [directory, name] = parallax::split_path(path);
        add_directory(std::string(directory));
        tar_.add({.path = parallax::normalise_path(
                      fmt::format("{}/{}{}", directory, whiteout_prefix, name))},
                 nothing_);
    }

    void finish() { tar_.finish(); }

private:
    /// Left to be implied, one such as /tmp would lose its mode.
    void add_directory(const std::string& path) {
        if (path.empty() || !directories_.insert(path).second) {
            return;
        }
        add_directory(std::string(parallax::split_path(path).first));
        struct stat status {};
        if (lstat((root_ + "/" + path).c_str(), &status) != 0) {
            throw SystemError("cannot examine " + quote("/" + path));
        }
        tar_.add({.kind = Kind::directory,
                  .path = path,
                  .mtime = status.st_mtime,
                  .mode = status.st_mode},
                 nothing_);
    }

    std::string root_;
    parallax::TarWriter tar_;
    NoContent nothing_;
    std::set<std::string> directories_;
    /// The first name of each inode.
    std::map<uint64_t, std::string> names_;
};

}  // namespace

parallax::AcquiredImage store_changes(const Container& container, parallax::Derivation derivation,
                                      const parallax::Options& options, const Variables& variables,
                                      Homes homes) {
    const std::string temporary = value_or(options.variables, "TMPDIR");
    const std::string directory = access(temporary.c_str(), W_OK) == 0 ? temporary : "/var/tmp";
    const Fd layer = parallax::make_nameless_file(directory);
    const Baseline baseline = read_baseline(container);
    {
        // A tar cannot take back a file that changed while it was read, and a SquashFS can.
        const Fd files = parallax::make_nameless_file(directory);
        work_beside_keeper(container, [&] {
            const Changes changes = find_changes(container, baseline, variables, homes);
            if (!changes.in_home.empty()) {
                log::warn("files in the home are not saved, such as " + quote(changes.in_home));
            }
            write_changes(container, baseline, changes, files.get());
            LayerWriter writer(container, layer.get());
            writer.add_files({files.get(), "the changes", 0,
                              static_cast<uint64_t>(lseek(files.get(), 0, SEEK_END))});
            for (const std::string& path : changes.removed) {
                writer.add_removal(path);
            }
            writer.finish();
        });
    }
    derivation.base = container.image;
    derivation.base->path = baseline.image_file;
    derivation.layers = {{.path = path_of(layer)}};
    return parallax::derive(derivation, options);
}

}  // namespace brolga::runtime
