#include "parallax/sarus/sarus_store.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/base64.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/image_config.hpp"

namespace brolga::parallax::sarus {

namespace {

/// An image takes about 1 KB.
constexpr size_t max_index_bytes = 16 << 20;
constexpr size_t max_link_bytes = 128;
constexpr const char* index_file = "/overlay-images/images.json";

bool exists(const std::string& path) {
    return access(path.c_str(), F_OK) == 0;
}

Fd open_regular(const std::string& path, struct stat& status) {
    Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!file || fstat(file.get(), &status) != 0) {
        const int code = errno;
        throw SystemError("cannot open " + quote(path), code,
                          code == EACCES ? "Podman makes these files private; the store's owner "
                                           "can share them with \"chmod -R go+rX\""
                                         : "");
    }
    if (!S_ISREG(status.st_mode)) {
        throw Error(quote(path) + " is not a regular file");
    }
    return file;
}

std::string read_document(const std::string& path, size_t limit) {
    struct stat status {};
    return read_all(open_regular(path, status).get(), limit, quote(path));
}

void require_trusted(const std::string& store, const Options& options) {
    const auto distrust = [&](const char* reason, const char* hint) {
        return Error(fmt::format("the store {} is not trusted: {}", quote(store), reason), hint);
    };
    for (const char* part : {"", "/overlay-images", "/overlay", "/squash"}) {
        struct stat status {};
        if (stat((store + part).c_str(), &status) != 0) {
            continue;
        }
        if ((status.st_mode & S_IWOTH) != 0) {
            throw distrust("anyone can write to it", "its owner can run \"chmod -R o-w\" on it");
        }
        if (options.kind_of(store) == StoreKind::personal && status.st_uid != geteuid()) {
            throw distrust("it belongs to another user",
                           "to use it all the same, name it in EDF_IMAGESTORE");
        }
    }
}

std::vector<IndexEntry> entries_in(const std::string& store) {
    const std::string path = store + index_file;
    if (!exists(path) && errno == ENOENT) {
        return {};
    }
    return parse_image_index(read_document(path, max_index_bytes), path);
}

/// The name of the layer's SquashFS file, without its suffix.
std::string link_of(const std::string& store, const IndexEntry& entry) {
    const std::string path = fmt::format("{}/overlay/{}/link", store, entry.top_layer);
    std::string link(trim(read_document(path, max_link_bytes)));
    if (link.empty() || !std::all_of(link.begin(), link.end(),
                                     [](unsigned char c) { return std::isalnum(c) != 0; })) {
        throw Error(quote(path) + " does not hold the name of a link");
    }
    return link;
}

void warn_of_failure(const std::function<void()>& step) {
    try {
        step();
    } catch (const Error& error) {
        log::warn(error.what() + (error.hint().empty() ? "" : "; " + error.hint()));
    }
}

/// A failure in one store or image does not hide the others.
void for_each_entry(const Options& options,
                    const std::function<void(const std::string&, const IndexEntry&)>& visit) {
    for (const std::string& store : stores_among(options)) {
        warn_of_failure([&] {
            for (const IndexEntry& entry : read_index(store, options)) {
                warn_of_failure([&] { visit(store, entry); });
            }
        });
    }
}

}  // namespace

bool is_store(const std::string& directory) {
    return exists(directory + "/squash") && exists(directory + "/overlay-images");
}

bool is_only_store(const std::string& directory) {
    return !exists(directory + "/brolga-v1") && is_store(directory);
}

void refuse_store(const std::string& directory) {
    if (is_only_store(directory)) {
        throw Error(quote(directory) +
                        " is a Parallax store of Sarus Suite's, whose images Brolga only lists "
                        "and runs",
                    "use Sarus Suite's own tools on it, or name another store");
    }
}

std::vector<std::string> stores_among(const Options& options) {
    std::vector<std::string> stores;
    std::copy_if(options.stores.begin(), options.stores.end(), std::back_inserter(stores),
                 is_store);
    std::stable_partition(stores.begin(), stores.end(), [&](const std::string& store) {
        return options.kind_of(store) == StoreKind::chosen;
    });
    return stores;
}

std::vector<IndexEntry> read_index(const std::string& store, const Options& options) {
    require_trusted(store, options);
    return entries_in(store);
}

SarusImage read_image(const std::string& store, const IndexEntry& entry) {
    SarusImage image{store, entry,
                     fmt::format("{}/squash/{}.squash", store, link_of(store, entry))};
    struct stat status {};
    open_regular(image.path, status);
    image.size = status.st_size;
    image.migrated = status.st_mtime;

    // The configuration from before the migration lies beside the right one.
    const std::string directory = fmt::format("{}/overlay-images/{}/", store, entry.id);
    image.manifest = read_document(directory + "manifest", max_document_bytes);
    const std::string digest = config_digest_in(image.manifest, directory + "manifest");
    const std::string config_path = directory + "=" + base64_encode(digest);
    image.config = read_document(config_path, max_document_bytes);
    if (sha256_digest(image.config) != digest) {
        throw Error(quote(config_path) + " does not match its digest");
    }
    try {
        image.platform = summarise_config(image.config).platform;
        parse_image_config(image.config);
    } catch (const Error& error) {
        throw Error(fmt::format("{}: {}", quote(config_path), error.what()));
    }
    return image;
}

std::vector<SarusImage> list_images(const Options& options) {
    std::vector<SarusImage> images;
    for_each_entry(options, [&](const std::string& store, const IndexEntry& entry) {
        images.push_back(read_image(store, entry));
    });
    return images;
}

std::set<std::string> digests_starting_with(const std::string& digits, const Options& options) {
    std::set<std::string> digests;
    for_each_entry(options, [&](const std::string&, const IndexEntry& entry) {
        if (entry.starts_with(digits)) {
            digests.insert(entry.digest);
        }
    });
    return digests;
}

std::optional<std::string> config_of_file(const std::string& path) {
    std::error_code ignored;
    // overlay/l/ has a symbolic link to each file.
    const std::filesystem::path file =
        path.ends_with(".squash") ? std::filesystem::canonical(path, ignored) : "";
    const std::string store = file.parent_path().parent_path();
    if (file.parent_path().filename() != "squash" || !is_store(store)) {
        return std::nullopt;
    }
    for (const IndexEntry& entry : entries_in(store)) {
        bool is_its_file = false;
        try {
            is_its_file = link_of(store, entry) == file.stem();
        } catch (const Error& error) {
            log::debug(error.what());
        }
        if (is_its_file) {
            return read_image(store, entry).config;
        }
    }
    return std::nullopt;
}

}  // namespace brolga::parallax::sarus
