#include "parallax/import/relatives.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "parallax/common/files.hpp"
#include "parallax/squashfs/compressor.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t max_bases_compared = 64;

/// The start of the entries in "bases" for images that are built on the same first layer.
std::string base_prefix(const std::vector<std::string>& diff_ids) {
    return digest_hex(diff_ids.at(0)) + ",";
}

/// Blocks are copied unread, on the word of a diff ID that any image may claim. What others read
/// and run must therefore take none from a private store, or one that somebody else can write to.
std::vector<Store> stores_to_reuse(const Store& target, const Search& search,
                                   const Options& options) {
    std::vector<Store> stores = search.stores();
    // What a user imports does not depend on a colleague, who may take the store away.
    std::erase_if(stores, [&](const Store& store) {
        return options.kind_of(store.directory()) == StoreKind::added;
    });
    if (options.is_site_store(target.directory()) || target.audience() != Audience::owner) {
        std::erase_if(stores, [&](const Store& store) {
            return store.directory() != target.directory() &&
                   (!options.is_site_store(store.directory()) ||
                    store.audience() == Audience::group);
        });
    }
    return stores;
}

bool is_compressed_with(Compressor compressor, const std::string& path, uint64_t size) {
    try {
        const Fd fd = open_file(path, O_RDONLY);
        SqfsFile file(fd.get(), path, 0, size);
        return read_superblock(file).compression_id == compressor_id(compressor);
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

std::optional<StoredImage> find_relative(const std::vector<std::string>& diff_ids,
                                         const Store& target, const Search& search,
                                         const Options& options) {
    std::optional<StoredImage> best;
    long most = 0;
    const std::string prefix = base_prefix(diff_ids);
    for (const Store& store : stores_to_reuse(target, search, options)) {
        try {
            std::vector<std::pair<time_t, std::string>> relatives;
            for (const std::string& name : list_directory(store.path("bases"))) {
                const auto status = name.starts_with(prefix)
                                        ? status_of(store.path("bases/" + name))
                                        : std::nullopt;
                if (status) {
                    relatives.emplace_back(status->st_mtime,
                                           "sha256:" + name.substr(prefix.size()));
                }
            }
            std::sort(relatives.rbegin(), relatives.rend());
            relatives.resize(std::min(relatives.size(), max_bases_compared));
            for (const auto& [time, digest] : relatives) {
                const auto record = store.image(digest);
                if (!record || record->may_hold_foreign_bytes() ||
                    access(store.image_file(*record, ".layers").c_str(), R_OK) != 0) {
                    continue;
                }
                const std::vector<std::string> theirs = summarise_config(record->config).diff_ids;
                const long shared =
                    std::mismatch(theirs.begin(), theirs.end(), diff_ids.begin(), diff_ids.end())
                        .first -
                    theirs.begin();
                if (shared > most && is_compressed_with(options.conversion.compressor,
                                                        store.image_file(*record), record->size)) {
                    most = shared;
                    best = StoredImage{store, *record};
                }
            }
        } catch (const Error& error) {
            log::debug(error.what());
        }
    }
    return best;
}

void enlist_as_relative(const StoredImage& image, const std::vector<std::string>& diff_ids) {
    touch(image.store.make_directory("bases") + "/" + base_prefix(diff_ids) +
              digest_hex(image.record.digest),
          image.store.file_mode());
}

}  // namespace brolga::parallax
