#include "parallax/store/bases.hpp"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/squashfs/thin.hpp"
#include "parallax/store/marks.hpp"

namespace brolga::parallax {

namespace {

/// The same under any spelling of the store's directory.
std::string directory_of(const StoredImage& image) {
    return std::filesystem::weakly_canonical(
        image.store.path(Store::image_directory(image.record.digest)));
}

bool has_other_readers(const Store& store, const Options& options) {
    return options.is_site_store(store.directory()) || store.audience() != Audience::owner;
}

}  // namespace

std::vector<StoredBase> bases_of(const StoredImage& image) {
    std::vector<StoredBase> bases;
    for (const BaseRecord& base : image.record.bases) {
        try {
            if (const auto store = base.store.empty() ? image.store : Store::open(base.store, {})) {
                bases.push_back({*store, base});
            }
        } catch (const Error& error) {
            log::debug(error.what());
        }
    }
    return bases;
}

bool may_lend_blocks(const Store& store, const Store& target, const Options& options) {
    return !has_other_readers(target, options) || store.is(target) ||
           (options.is_site_store(store.directory()) && store.audience() != Audience::group);
}

bool can_be_base(const StoredImage& image, const Store& target, const Options& options) {
    // A colleague may take the store away, and nothing could then give this image again.
    if (image.record.is_derived && options.kind_of(image.store.directory()) == StoreKind::added) {
        return false;
    }
    const auto will_do = [&](const Store& store) {
        const bool is_readable =
            !has_other_readers(target, options) || (store.file_mode() & S_IROTH) != 0;
        // A record is JSON, which can name only a directory that is UTF-8.
        return store.is(target) || (may_lend_blocks(store, target, options) && is_readable &&
                                    is_utf8(store.directory()));
    };
    const std::vector<StoredBase> bases = bases_of(image);
    return bases.size() == image.record.bases.size() && bases.size() < max_bases &&
           will_do(image.store) &&
           std::all_of(bases.begin(), bases.end(),
                       [&](const StoredBase& base) { return will_do(base.store); });
}

void claim_bases(const StoredImage& image) {
    for (const StoredBase& base : bases_of(image)) {
        if (base.is_elsewhere() && !image.record.is_from_registry()) {
            mark_base(base.store, base.record, directory_of(image));
        }
    }
}

void release_bases(const StoredImage& image) {
    for (const StoredBase& base : bases_of(image)) {
        if (base.is_elsewhere()) {
            unmark_base(base.store, base.record, directory_of(image));
        }
    }
}

std::string damage_in(const StoredImage& image, std::set<std::string>& intact) {
    const auto matches = [&](const std::string& path, const std::string& checksum) {
        if (!intact.contains(path) &&
            checksum_of(open_file(path, O_RDONLY).get(), path) != checksum) {
            return false;
        }
        intact.insert(path);
        return true;
    };
    if (!matches(image.path(), image.record.checksum)) {
        return quote(image.path()) + " does not match its checksum";
    }
    for (const BaseRecord& base : image.record.bases) {
        if (const std::string path = image.store.base_file(base); !matches(path, base.checksum)) {
            return "its base " + quote(path) + " does not match its checksum";
        }
    }
    return {};
}

}  // namespace brolga::parallax
