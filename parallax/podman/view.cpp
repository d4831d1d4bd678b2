#include "parallax/podman/view.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "base/atomic_file.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "parallax/common/base64.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/json.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/import/search.hpp"
#include "parallax/sarus/sarus_store.hpp"
#include "parallax/upkeep/listing.hpp"

namespace brolga::parallax {

namespace {

namespace fs = std::filesystem;

/// Node-local, because Podman's stores need locks and extended attributes.
std::string private_directory(const Variables& variables) {
    const std::string runtime = value_or(variables, "XDG_RUNTIME_DIR");
    std::string path = fmt::format(
        "{}/brolga-podman-{}", access(runtime.c_str(), W_OK) == 0 ? runtime : "/tmp", outer_uid());
    mkdir(path.c_str(), 0700);
    const auto status = status_of(path);
    if (!status || !S_ISDIR(status->st_mode) || status->st_uid != geteuid() ||
        (status->st_mode & 077) != 0) {
        throw Error(quote(path) + " is not a directory that belongs to you alone",
                    "remove it, or set XDG_RUNTIME_DIR to a local directory of yours");
    }
    return path;
}

void write_if_changed(const std::string& path, const std::string& text) {
    if (read_file_if_exists(path, 256 << 20) != text) {
        write_file_atomically(path, text);
    }
}

/// Empty for a name that Podman could not parse, such as that of an archive.
std::string podman_name(const NameRecord& record) {
    const SourceName source = parse_source(record.name);
    if (source.kind != SourceName::Kind::registry || record.name.find('#') != std::string::npos) {
        return {};
    }
    return source.reference.host.empty() ? "localhost/" + record.name : record.name;
}

std::string creation_time(const ImageRecord& record) {
    // One time that Podman cannot parse would hide every image.
    const std::string created = summarise_config(record.config).created.substr(0, 19);
    tm parts{};
    std::string text(32, '\0');
    if (strptime(created.c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr || parts.tm_year < 70) {
        return "1970-01-01T00:00:00Z";
    }
    const time_t time = timegm(&parts);
    text.resize(strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&time, &parts)));
    return text;
}

/// `description` tells brolga-podman-mount what to mount.
Json add_layer(const std::string& root, const ImageRecord& record,
               const std::vector<std::string>& description) {
    const std::string id = digest_hex(record.digest);
    const std::string short_name = id.substr(0, 26);
    const std::string link = root + "/overlay/l/" + short_name;
    fs::create_directories(root + "/overlay/" + id + "/diff");
    fs::permissions(root + "/overlay/" + id + "/diff", fs::perms(0755));
    write_if_changed(root + "/overlay/" + id + "/link", short_name);
    if (symlink(("../" + id + "/diff").c_str(), link.c_str()) != 0 && errno != EEXIST) {
        throw SystemError("cannot create " + quote(link));
    }
    write_if_changed(root + "/overlay/" + id + "/diff" + podman_layer_suffix,
                     joined(description, std::string(1, '\0')));
    return {{"id", id},
            {"created", creation_time(record)},
            {"diff-digest", record.digest},
            {"diff-size", record.size}};
}

Json add_image(const std::string& root, const ImageRecord& record, const std::string& id) {
    Json image{{"id", id},
               {"digest", record.digest},
               {"names", Json::array()},
               {"layer", digest_hex(record.digest)},
               {"created", creation_time(record)}};
    const std::string directory = root + "/overlay-images/" + id + "/";
    fs::create_directories(directory);
    const auto add = [&](const std::string& key, const std::string& text) {
        write_if_changed(directory + (key == "manifest" ? key : "=" + base64_encode(key)), text);
        image["big-data-names"].push_back(key);
        image["big-data-sizes"][key] = text.size();
        image["big-data-digests"][key] = sha256_digest(text);
    };
    add("manifest", record.manifest);
    add("manifest-" + record.digest, record.manifest);
    add("sha256:" + id, record.config);
    return image;
}

}  // namespace

std::string update_podman_view(const Options& options, const std::string& squashfuse) {
    const std::string directory = private_directory(options.variables);
    const std::string root = directory + "/view";
    for (const char* part : {"/overlay/l", "/overlay-images", "/overlay-layers"}) {
        fs::create_directories(root + part);
    }
    const Search search(options);
    Json layers = Json::array();
    Json images = Json::array();
    std::map<std::string, size_t> by_id;
    std::map<std::string, size_t> by_digest;
    std::set<std::string> names;
    const auto add = [&](const ImageRecord& record, const std::vector<std::string>& description) {
        if (!search.platform().runs(summarise_config(record.config).platform)) {
            return;
        }
        // Podman knows an image by its configuration, which two manifests may share.
        const std::string config_id = digest_hex(sha256_digest(record.config));
        if (by_id.try_emplace(config_id, images.size()).second) {
            layers.push_back(add_layer(root, record, description));
            images.push_back(add_image(root, record, config_id));
        }
        by_digest[record.digest] = by_id[config_id];
    };
    const auto add_name = [&](const NameRecord& name, const std::string& digest) {
        // One name on two images makes Podman refuse the whole store.
        const std::string full = podman_name(name);
        if (!full.empty() && by_digest.contains(digest) && names.insert(full).second) {
            images[by_digest[digest]]["names"].push_back(full);
        }
    };
    for (const Store& store : search.stores()) {
        const Listing listing = list_store(store);
        for (const ListedImage& listed : listing.images) {
            if (const auto record = store.image(listed.digest)) {
                add(*record, {store.directory(), record->digest, squashfuse});
            }
            for (const NameRecord& name : listed.names) {
                add_name(name, listed.digest);
            }
        }
        for (const NameRecord& name : listing.loose_names) {
            if (const auto elsewhere = search.by_digest(name.digest)) {
                add_name(name, elsewhere->record.digest);
            }
        }
    }
    for (const sarus::SarusImage& image : sarus::list_images(options)) {
        ImageRecord record;
        record.digest = image.entry.digest;
        record.manifest = image.manifest;
        record.config = image.config;
        record.size = image.size;
        add(record, {image.store, record.digest, squashfuse, image.path});
        for (const Reference& name : image.entry.names) {
            add_name({name.str()}, record.digest);
        }
    }
    write_if_changed(root + "/overlay-layers/layers.json", layers.dump());
    write_if_changed(root + "/overlay-images/images.json", images.dump());
    // A running Podman reloads when these change.
    const std::string version = digest_hex(sha256_digest(images.dump()));
    write_file(root + "/overlay-layers/layers.lock", version);
    write_file(root + "/overlay-images/images.lock", version);

    // JSON's strings are TOML's too.
    const auto text = [](const std::string& value) { return Json(value).dump(); };
    write_if_changed(
        directory + "/storage.conf",
        fmt::format(
            "[storage]\ndriver = \"overlay\"\ngraphroot = {0}\nrootless_storage_path = {0}\n"
            "runroot = {1}\n\n[storage.options]\nadditionalimagestores = [{2}]\n\n"
            "[storage.options.overlay]\nmount_program = {3}\n",
            text(directory + "/storage"), text(directory + "/run"), text(root),
            text(installed_path("libexec/brolga/brolga-podman-mount"))));
    return directory + "/storage.conf";
}

}  // namespace brolga::parallax
