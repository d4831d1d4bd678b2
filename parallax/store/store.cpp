#include "parallax/store/store.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/manifest.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/sarus/sarus_store.hpp"

namespace brolga::parallax {

namespace {

/// The format's version is in this name, where no purge can delete it and reading it is free.
constexpr const char* root_name = "/brolga-v1";
constexpr size_t max_record_bytes = 32 << 20;

struct stat directory_status(const std::string& directory) {
    struct stat status {};
    if (stat(directory.c_str(), &status) != 0) {
        throw SystemError("cannot open the store " + quote(directory));
    }
    return status;
}

Audience usual_audience(StoreKind kind, mode_t mode) {
    if (kind == StoreKind::site) {
        return Audience::everyone;
    }
    // A umask of 002 makes any directory group-writable; set-group-ID shows that it was meant.
    const mode_t shared = kind == StoreKind::project ? S_IWGRP : S_IWGRP | S_ISGID;
    return kind != StoreKind::personal && (mode & shared) == shared ? Audience::group
                                                                    : Audience::owner;
}

mode_t directory_mode(Audience audience) {
    return audience == Audience::everyone ? 0755 : audience == Audience::group ? 0770 : 0700;
}

std::string writers_hint() {
    return geteuid() == 0 ? "run this as the store's owner: root has no rights of its own on NFS "
                            "with root_squash, or in Brolga's services (see \"man brolga-admin\")"
                          : "run this as the store's owner, or name another store";
}

void make_one_directory(const std::string& path, mode_t mode) {
    const ExactModes exact;
    if (mkdir(path.c_str(), mode) != 0 && errno != EEXIST) {
        const int code = errno;
        throw SystemError("cannot make the directory " + quote(path), code,
                          code == EACCES && geteuid() == 0 ? writers_hint() : "");
    }
}

void require_writable_directory(const std::string& path, const std::string& store) {
    if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) {
        const int code = errno;
        throw SystemError("cannot write to the store " + quote(store), code, writers_hint());
    }
}

/// Readers of a public store may leave marks in "use", but not list or remove those of others.
mode_t use_mode(mode_t root_mode) {
    const mode_t group = (root_mode & S_IWGRP) != 0 ? 0070 : (root_mode & S_IRGRP) != 0 ? 0030 : 0;
    const mode_t others = (root_mode & S_IROTH) != 0 ? 0003 : 0;
    return 0700 | group | others | (group == 0030 || others != 0 ? S_ISVTX : 0);
}

/// Builds the root beside its place and renames it, so that it never has the wrong group or mode.
void make_root(const std::string& directory, Audience audience, gid_t group) {
    const TemporaryDirectory workspace(directory);
    const std::string draft = workspace.path() + root_name;
    const char* path = draft.c_str();
    const mode_t mode = directory_mode(audience);
    const bool for_group = audience == Audience::group;
    // It inherits a project directory's set-group-ID bit, so that images count against that quota.
    make_one_directory(draft, mode);
    const struct stat made = directory_status(draft);
    if (for_group && made.st_gid != group && chown(path, -1, group) != 0) {
        throw SystemError("cannot give the store " + quote(directory) + " to its group");
    }
    // Only if need be: chmod clears that bit for a user who is not in the group.
    const mode_t wanted = mode | (for_group ? S_ISGID : made.st_mode & S_ISGID);
    if ((made.st_mode & 07777) != wanted && chmod(path, wanted) != 0) {
        throw SystemError("cannot set the mode of the store " + quote(directory));
    }
    make_one_directory(draft + "/use", use_mode(mode));
    const int code = rename(path, (directory + root_name).c_str()) == 0 ? 0 : errno;
    // It is no failure if another process was first.
    if (code != 0 && code != ENOTEMPTY && code != EEXIST && !status_of(directory + root_name)) {
        throw SystemError("cannot make the store " + quote(directory), code);
    }
}

template <typename Reader>
auto unless_damaged(const Reader& read, bool must_be_whole = false) -> decltype(read()) {
    try {
        return read();
    } catch (const Error& error) {
        if (must_be_whole) {
            throw Error(error.what(),
                        "without that file, Brolga cannot tell which images have names; pull or "
                        "name its image again, or delete the file");
        }
        log::debug(error.what());
    }
    return std::nullopt;
}

void require_whole(const std::string& path, uint64_t size) {
    // Opened, not just looked at: that proves the right to read it, and NFS checks with the server.
    const Fd file = open_file(path, O_RDONLY | O_NOFOLLOW);
    struct stat status {};
    if (fstat(file.get(), &status) != 0 || static_cast<uint64_t>(status.st_size) != size) {
        throw Error(
            fmt::format("{} has {} bytes instead of {}", quote(path), status.st_size, size));
    }
}

std::optional<std::string> read_small_file(const std::string& path) {
    try {
        return read_file_if_exists(path, max_record_bytes);
    } catch (const SystemError& error) {
        if (error.code() != ESTALE) {
            throw;
        }
        // Another NFS client has just replaced it.
        return read_file_if_exists(path, max_record_bytes);
    }
}

}  // namespace

Store::Store(std::string directory, mode_t mode, uid_t owner)
    : directory_(std::move(directory)),
      root_(directory_ + root_name),
      mode_(mode & 0775),
      owner_(owner) {}

std::optional<Store> Store::open(const std::string& directory, const Options& options) {
    const auto root = status_of(directory + root_name);
    if (!root) {
        return std::nullopt;
    }
    const struct stat parent = directory_status(directory);
    const mode_t outer = parent.st_mode;
    const bool is_mine = root->st_uid == geteuid();
    if (!S_ISDIR(root->st_mode)) {
        throw Error(quote(directory + root_name) + " is not a directory");
    }
    if ((root->st_mode & S_IWOTH) != 0 ||
        ((outer & S_IWOTH) != 0 && !(is_mine && (outer & S_ISVTX) != 0))) {
        throw Error(
            fmt::format("the store {} is not trusted: anyone can write to it", quote(directory)),
            "use a directory that only you or your group can write to");
    }
    // The owner of the outer directory could swap the root. In a user namespace, root and
    // strangers look alike.
    const bool is_strangers = parent.st_uid != geteuid() && parent.st_uid != 0;
    if (options.kind_of(directory) == StoreKind::personal &&
        (!is_mine || (is_strangers && outer_uid() == geteuid()))) {
        throw Error(fmt::format("the store {} is not trusted: it belongs to another user",
                                quote(directory)),
                    "to use it all the same, name it in EDF_IMAGESTORE");
    }
    if (!is_mine && faccessat(AT_FDCWD, (directory + root_name).c_str(), X_OK, AT_EACCESS) != 0) {
        throw SystemError("cannot open the store " + quote(directory));
    }
    return Store(directory, root->st_mode, root->st_uid);
}

Store Store::create(const std::string& directory, const Options& options) {
    std::optional<Store> store = open(directory, options);
    if (!store) {
        sarus::refuse_store(directory);
        const StoreKind kind = options.kind_of(directory);
        std::error_code ignored;
        std::filesystem::create_directories(std::filesystem::path(directory).parent_path(),
                                            ignored);
        make_one_directory(directory,
                           directory_mode(options.audience.value_or(usual_audience(kind, 0))));
        require_writable_directory(directory, directory);
        const struct stat outer = directory_status(directory);
        make_root(directory, options.audience.value_or(usual_audience(kind, outer.st_mode)),
                  outer.st_gid);
        store = open(directory, options);
    }
    if (!store) {
        throw Error("the store " + quote(directory) + " vanished as it was made");
    }
    if (options.audience && options.audience != store->audience()) {
        throw Error("the store " + quote(directory) + " already exists, for another audience",
                    "leave out --share, or make a new store");
    }
    store->require_writable();
    return *store;
}

Store Store::strict() const {
    Store copy = *this;
    copy.is_strict_ = true;
    return copy;
}

bool Store::is(const Store& other) const {
    std::error_code ignored;
    return root_ == other.root_ || std::filesystem::equivalent(root_, other.root_, ignored);
}

Audience Store::audience() const {
    // A group that can read but not write is in the same position as the public.
    if ((mode_ & S_IROTH) != 0 || (mode_ & (S_IRGRP | S_IWGRP)) == S_IRGRP) {
        return Audience::everyone;
    }
    return (mode_ & S_IWGRP) != 0 ? Audience::group : Audience::owner;
}

void Store::require_writable() const {
    require_writable_directory(root_, directory_);
}

std::string Store::make_directory(const std::string& relative) const {
    std::string reached = root_;
    for (const std::string& part : split(relative, '/')) {
        reached += "/" + part;
        make_one_directory(reached, relative == "use" ? use_mode(mode_) : mode_);
    }
    return reached;
}

void Store::write(const std::string& directory, const std::string& name,
                  std::string_view text) const {
    const std::string file = make_directory(directory) + "/" + name;
    const ExactModes exact;
    write_file_atomically(file, text, file_mode());
}

void Store::refresh(const std::string& digest) const {
    // Opening a directory fetches its attributes, and a change in them drops what was cached.
    for (const std::string& relative : std::vector<std::string>{
             "", "names", "indexes", "images", digest.empty() ? "" : image_directory(digest)}) {
        const Fd directory(::open(path(relative).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    }
}

std::string Store::image_directory(const std::string& digest) {
    return "images/" + digest_hex(digest);
}

std::string Store::record_file(const std::string& digest) {
    return image_directory(digest) + "/image.json";
}

std::string Store::name_file(const std::string& name) {
    const auto is_plain = [](unsigned char c) { return c > ' ' && c < 0x7f && c != '+'; };
    if (name.size() > 200 || name.starts_with('.') || name.starts_with('=') ||
        !std::all_of(name.begin(), name.end(), is_plain)) {
        return "names/=" + digest_hex(sha256_digest(name));
    }
    std::string file = name;
    std::replace(file.begin(), file.end(), '/', '+');
    return "names/" + file;
}

std::string Store::image_file(const ImageRecord& image, const char* suffix) const {
    return path(image_directory(image.digest)) + "/" + image.generation + suffix;
}

std::string Store::base_file(const BaseRecord& base) const {
    return fmt::format("{}/{}/{}.sqsh", base.store.empty() ? root_ : base.store + root_name,
                       image_directory(base.digest), base.generation);
}

std::optional<ImageRecord> Store::checked_apart_from_bases(const std::string& digest,
                                                           const char* record_name) const {
    const std::string file = path(image_directory(digest) + "/" + record_name);
    const auto text = read_small_file(file);
    if (!text) {
        return std::nullopt;
    }
    ImageRecord record = parse_image_record(*text, file);
    if (record.digest != digest) {
        throw Error(quote(file) + " describes another image");
    }
    require_whole(image_file(record), record.size);
    return record;
}

std::optional<ImageRecord> Store::checked_image(const std::string& digest) const {
    auto record = checked_apart_from_bases(digest);
    for (size_t index = 0; record && index < record->bases.size(); ++index) {
        require_whole(base_file(record->bases[index]), record->bases[index].size);
    }
    return record;
}

std::optional<ImageRecord> Store::image_apart_from_bases(const std::string& digest,
                                                         const char* record_name) const {
    return unless_damaged([&] { return checked_apart_from_bases(digest, record_name); });
}

std::optional<ImageRecord> Store::image(const std::string& digest) const {
    return unless_damaged([&] { return checked_image(digest); });
}

std::vector<std::string> Store::image_digests() const {
    std::vector<std::string> digests;
    for (const std::string& name : list_directory(path("images"))) {
        if (is_sha256_digest("sha256:" + name)) {
            digests.push_back("sha256:" + name);
        }
    }
    return digests;
}

std::optional<NameRecord> Store::read_name(const std::string& relative) const {
    const auto read = [&]() -> std::optional<NameRecord> {
        const auto text = read_small_file(path(relative));
        if (!text) {
            return std::nullopt;
        }
        NameRecord record = parse_name_record(*text, path(relative));
        if (relative != name_file(record.name)) {
            throw Error(quote(path(relative)) + " holds another name than its own");
        }
        return record;
    };
    return unless_damaged(read, is_strict_);
}

std::optional<std::string> Store::index(const std::string& digest) const {
    const std::string file = path("indexes/" + digest_hex(digest));
    const auto read = [&] {
        auto text = read_small_file(file);
        if (text && sha256_digest(*text) != digest) {
            throw Error(quote(file) + " does not match its digest");
        }
        return text;
    };
    return unless_damaged(read, is_strict_);
}

std::vector<std::string> Store::manifests_of(const std::string& digest) const {
    const auto text = index(digest);
    if (!text) {
        return {digest};
    }
    std::vector<std::string> digests;
    for (const Descriptor& image :
         images_of(parse_manifest(*text), [&](const std::string& inner) { return index(inner); })) {
        digests.push_back(image.digest);
    }
    return digests;
}

bool Store::has_directory_for(const std::string& digest) const {
    return status_of(path(image_directory(digest))).has_value();
}

std::optional<NameRecord> Store::name(const std::string& name) const {
    return read_name(name_file(name));
}

std::vector<NameRecord> Store::names() const {
    std::vector<NameRecord> records;
    for (const std::string& file : list_directory(path("names"))) {
        // A name's own file never starts with a dot; one that is being written does.
        if (auto record = file.starts_with('.') ? std::nullopt : read_name("names/" + file)) {
            records.push_back(std::move(*record));
        }
    }
    return records;
}

void Store::set_name(const NameRecord& record) const {
    // Its grace period must start afresh when it next loses its last name.
    for (const std::string& digest : manifests_of(record.digest)) {
        remove_file(path(image_directory(digest) + "/retired"));
    }
    write("names", name_file(record.name).substr(6), to_json(record));
}

}  // namespace brolga::parallax
