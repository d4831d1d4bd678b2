#include "parallax/pull/import.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <set>

#include "base/atomic_file.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/progress.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/pull/admission.hpp"
#include "parallax/squashfs/compressor.hpp"
#include "parallax/store/evidence.hpp"
#include "parallax/store/stripe_layout.hpp"

namespace brolga::parallax {

namespace {

constexpr int max_attempts = 3;
constexpr size_t max_bases_compared = 64;
constexpr size_t max_layer_index_bytes = size_t{2} << 30;

/// The start of the entries in "bases" for images that are built on the same first layer.
std::string base_prefix(const std::vector<std::string>& diff_ids) {
    return digest_hex(diff_ids.at(0)) + ",";
}

/// Blocks are copied unread, on the word of a diff ID that any image may claim. What others read
/// and run must therefore take none from a private store, or one that somebody else can write to.
std::vector<Store> stores_to_reuse(const Store& target, const Search& search,
                                   const Options& options) {
    std::vector<Store> stores = search.stores();
    if (is_site_store(target.directory(), options) || target.audience() != Audience::owner) {
        std::erase_if(stores, [&](const Store& store) {
            return store.directory() != target.directory() &&
                   (!is_site_store(store.directory(), options) ||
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

/// The stored image with this compressor that shares the most lower layers; the newest, of equals.
std::optional<StoredImage> find_base(const std::vector<std::string>& diff_ids,
                                     Compressor compressor, const std::vector<Store>& stores) {
    std::optional<StoredImage> best;
    long most = 0;
    const std::string prefix = base_prefix(diff_ids);
    for (const Store& store : stores) {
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
                if (shared > most &&
                    is_compressed_with(compressor, store.image_file(*record), record->size)) {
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

/// Removes a new generation's files, and the directory if that empties it, unless they are kept.
struct Unpublished {
    std::string directory;
    std::vector<std::string> files;

    ~Unpublished() {
        for (const std::string& file : files) {
            unlink(file.c_str());
        }
        rmdir(directory.c_str());
    }
};

}  // namespace

Import::Import(Source& source, const Options& options)
    : source_(source), options_(options), digest_(source.digest) {
    const std::string text = source.manifest(digest_);
    const Manifest top = parse_manifest(text);
    if (!top.is_index) {
        return;
    }
    indexes_[digest_] = text;
    const std::vector<Descriptor> images = images_of(top, [&](const std::string& inner) {
        return std::optional(indexes_[inner] = source.manifest(inner));
    });
    const Platform platform = parse_platform(options.platform);
    const auto chosen = choose_image(images, platform);
    if (!chosen) {
        std::set<std::string> offered;
        for (const Descriptor& image : images) {
            offered.insert(image.platform.value_or(Platform{}).str());
        }
        throw Error(fmt::format("{} has no image for {}; it has: {}", quote(source.name),
                                platform.str(), joined({offered.begin(), offered.end()}, ", ")),
                    "to import it for other nodes, use \"brolga pull --platform\"");
    }
    digest_ = chosen->digest;
}

void Import::save_indexes(const Store& store) const {
    for (const auto& [digest, text] : indexes_) {
        if (!store.index(digest)) {
            store.write("indexes", digest_hex(digest), text);
        }
    }
}

void Import::read_documents() {
    if (!config_.empty()) {
        return;
    }
    manifest_text_ = source_.manifest(digest_);
    manifest_ = parse_manifest(manifest_text_);
    if (manifest_.is_index) {
        throw Error(quote(source_.name) + " is damaged: its index lists an index as an image");
    }
    config_ = source_.config(manifest_.config);
    summary_ = summarise_config(config_);
    // Refused now, it costs no download; once stored, it would fail every launch.
    parse_image_config(config_);
    if (!source_.file && summary_.diff_ids.size() != manifest_.layers.size()) {
        throw Error(fmt::format("{} is damaged: it has {} layers, but its configuration lists {}",
                                quote(source_.name), manifest_.layers.size(),
                                summary_.diff_ids.size()));
    }
    if (const Platform wanted = parse_platform(options_.platform);
        !wanted.runs(summary_.platform)) {
        const std::string message = fmt::format("{} is for {}, not {}", quote(source_.name),
                                                summary_.platform.str(), wanted.str());
        if (!options_.platform.empty() || summary_.platform.os == "windows") {
            throw Error(message);
        }
        log::warn(message);
    }
}

ConvertResult Import::write(int fd, const std::string& scratch_directory,
                            std::optional<ReuseBase> base) {
    read_documents();
    if (source_.file) {
        log::info("rewriting " + source_.name);
        return rewrite_image_file(*source_.file, fd, options_.conversion, &interrupted);
    }
    ConvertRequest request{.config_json = config_,
                           .settings = options_.conversion,
                           .base = std::move(base),
                           .spool_directory = value_or(options_.variables, "TMPDIR", "/var/tmp"),
                           .cancel = &interrupted};
    for (const Descriptor& layer : manifest_.layers) {
        request.layers.push_back({layer.digest, layer.size,
                                  summary_.diff_ids[request.layers.size()], layer.estargz,
                                  [this, &layer] { return source_.open(layer); }});
    }
    std::vector<Descriptor> needed;
    uint64_t bytes = 0;
    for (const size_t position : layers_to_open(request)) {
        needed.push_back(manifest_.layers[position]);
        bytes += needed.back().size;
    }
    log::info(fmt::format("importing {}: {} in {} {}layer{}", source_.name, human_size(bytes),
                          needed.size(), request.base ? "new " : "",
                          needed.size() == 1 ? "" : "s"));
    Progress progress(source_.name);
    const Deadline deadline = Deadline::after(options_.import_timeout);
    request.on_progress = [&](const ConvertProgress& now) {
        progress.update(now.done_bytes, now.total_bytes);
        if (deadline.passed()) {
            throw Error(fmt::format("importing {} took more than the limit of {} s",
                                    quote(source_.name), options_.import_timeout.count()));
        }
    };
    source_.expect(needed, scratch_directory);
    return convert(request, fd);
}

std::optional<ImageRecord> Import::publish(const Store& store, const Search& search, bool repair,
                                           const std::function<bool()>& is_stored,
                                           std::shared_ptr<Hold>& hold) {
    for (int attempt = 1; !is_stored(); ++attempt) {
        lease_ = Lease::take(store, Lease::key_for_image(digest_), "import " + source_.name,
                             is_stored, options_);
        if (!lease_) {
            break;
        }
        try {
            return convert_into(store, search, repair, hold);
        } catch (const SystemError& error) {
            // Our files are gone if another importer, or gc, took us for dead.
            if ((error.code() != ENOENT && error.code() != ESTALE) || attempt == max_attempts) {
                throw;
            }
            log::debug(error.what());
            lease_.reset();
        }
    }
    return std::nullopt;
}

ImageRecord Import::convert_into(const Store& store, const Search& search, bool repair,
                                 std::shared_ptr<Hold>& hold) {
    const auto start = std::chrono::steady_clock::now();
    read_documents();
    const std::string relative = Store::image_directory(digest_);
    const std::string directory = store.make_directory(relative);
    // What a killed importer left may be what fills the disk.
    for (const std::string& name : list_directory(directory)) {
        if (name.find(".tmp-") != std::string::npos) {
            unlink((directory + "/" += name).c_str());
        }
    }
    ImageRecord record{.digest = digest_,
                       .generation = random_token(),
                       .platform = summary_.platform.str(),
                       .manifest = manifest_text_,
                       .config = config_,
                       .origin = source_.name};
    Unpublished unpublished{directory,
                            {store.image_file(record), store.image_file(record, ".layers")}};
    std::optional<AtomicFile> file;
    {
        const StripeLayout layout(directory, options_);
        const ExactModes exact;
        file.emplace(store.image_file(record), store.file_mode());
    }
    std::optional<ReuseBase> base;
    std::optional<Hold> base_hold;
    const bool layered = !source_.file && !summary_.diff_ids.empty();
    if (const auto relative_image =
            layered && !repair ? find_base(summary_.diff_ids, options_.conversion.compressor,
                                           stores_to_reuse(store, search, options_))
                               : std::nullopt) {
        const auto& [its_store, its_record] = *relative_image;
        base_hold.emplace(its_store, its_record.digest, Options{.launch = options_.launch});
        base = {
            its_store.image_file(its_record),
            read_file_if_exists(its_store.image_file(its_record, ".layers"), max_layer_index_bytes)
                .value_or("")};
    }
    const ConvertResult result = write(file->fd(), directory, std::move(base));
    record.size = result.image_bytes;
    {
        // One waits for the disk while the other works.
        auto checksum = std::async(std::launch::async, checksum_of, file->fd(), directory);
        file->commit();
        record.checksum = checksum.get();
    }
    if (!result.index.empty()) {
        store.write(relative, record.generation + ".layers", result.index);
    }
    hold = std::make_shared<Hold>(store, digest_, options_);
    store.refresh(digest_);
    if (auto rival = repair ? std::nullopt : store.image(digest_)) {
        return *rival;
    }
    throw_if_interrupted();
    // Whoever took us for dead may have removed the file, even under its final name.
    open_file(store.image_file(record), O_RDONLY);
    store.write(relative, "image.json", to_json(record));
    unpublished.files.clear();
    if (layered) {
        touch(store.make_directory("bases") + "/" + base_prefix(summary_.diff_ids) +
                  digest_hex(digest_),
              store.file_mode());
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    log::info(fmt::format(
        "imported {} in {:.1f} s: {}{}", source_.name, time.count(), human_size(record.size),
        result.reused_bytes > 0 ? ", of which " + human_size(result.reused_bytes) + " reused"
                                : ""));
    return record;
}

void Import::keep_sboms(const Store& store) const {
    const Sboms sboms = find_sboms(source_, digest_, indexes_);
    for (const std::string& problem : sboms.problems) {
        log::warn(fmt::format("{}: {}", source_.name, problem));
    }
    try {
        // Without it, gc could take a document that is not listed yet for a stray.
        const auto lease = lease_ || sboms.list.empty()
                               ? nullptr
                               : Lease::take(
                                     store, Lease::key_for_image(digest_), "import " + source_.name,
                                     [] { return false; }, options_);
        Evidence(store, digest_).save(sboms);
    } catch (const SystemError& error) {
        log::warn(fmt::format("cannot keep the SBOM of {}: {}", source_.name, error.what()));
    }
}

}  // namespace brolga::parallax
