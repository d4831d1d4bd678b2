#include "parallax/pull/pull.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/pull/admission.hpp"
#include "parallax/pull/enforce.hpp"
#include "parallax/pull/import.hpp"
#include "parallax/registry/settings.hpp"
#include "parallax/store/lease.hpp"
#include "parallax/store/neighbours.hpp"
#include "parallax/store/wide_step.hpp"
#include "parallax/upkeep/listing.hpp"

namespace brolga::parallax {

namespace {

using Kind = SourceName::Kind;

/// What a HeldImage keeps alive.
struct Keeper {
    std::shared_ptr<Hold> hold;
    Fd throwaway;
};

/// One request for an image: what the stores have of it, and getting it if they have not.
class Wanted {
public:
    Wanted(const std::string& text, const std::string& pinned_digest, const Options& options,
           PullMode mode = {})
        : options_(options),
          mode_(mode),
          search_(options),
          asked_(search_.interpret(text, pinned_digest)),
          source_(asked_),
          name_(asked_.str()),
          digest_(!pinned_digest.empty()        ? pinned_digest
                  : asked_.kind == Kind::digest ? asked_.location
                                                : asked_.reference.digest),
          is_pinned_(!pinned_digest.empty() && asked_.reference.digest.empty()) {}

    /// The stored image, if the pull policy accepts it without asking the source.
    std::optional<Pulled> find();
    /// Throws if the pull policy forbids what `find` has left to do.
    void refuse_forbidden_pull() const;
    /// True if `pull` must ask the registry even about what `find` gave, for the policy's sake.
    bool needs_verifying();
    Pulled import(const Store& store, bool even_if_stored = false);
    HeldImage import_throwaway();
    Pin pin();

private:
    bool is_remote() const { return source_.kind == Kind::registry; }
    bool accepts_stored_name();
    void find_source_of_digest();
    std::optional<Pulled> take(const std::optional<StoredImage>& image,
                               const std::string& digest) const;
    std::unique_ptr<Source> open(Effort effort);
    void record_name(const Store& store, const Source& source) const;
    Pin protect(const std::string& digest) const;
    void verify_early(Source& source) const;

    const Options& options_;
    const PullMode mode_;
    Search search_;
    const SourceName asked_;
    /// Differs from what was asked only for a given name.
    SourceName source_;
    std::string name_;
    /// Empty while only a tag is known.
    std::string digest_;
    const bool is_pinned_;
    std::optional<Search::Named> named_;
    /// For an image in Podman's storage, its name by ID.
    std::optional<std::string> podman_origin_;
};

std::optional<Pulled> Wanted::take(const std::optional<StoredImage>& image,
                                   const std::string& digest) const {
    if (!image) {
        return std::nullopt;
    }
    // We mark and then look; removal hides and then reads the marks. One must see the other.
    const auto& [store, record] = *image;
    auto hold = std::make_shared<Hold>(store, record.digest, options_);
    if (!status_of(store.path(Store::record_file(record.digest)))) {
        return std::nullopt;
    }
    return Pulled{name_, digest, named_ ? named_->record.origin : name_, *image, false, hold};
}

/// Looks the name up, and says whether that settles which image is meant.
bool Wanted::accepts_stored_name() {
    named_ = asked_.kind == Kind::digest ? std::nullopt : search_.by_name(asked_);
    if (asked_.kind == Kind::podman && !podman_origin_) {
        podman_origin_ = podman_image_source(asked_.location, options_);
    }
    if (!named_ || (named_->record.given && mode_.ignore_given)) {
        named_.reset();
        return false;
    }
    const NameRecord& record = named_->record;
    name_ = record.name;
    if (record.given) {
        digest_ = digest_.empty() ? record.digest : digest_;
        source_ = parse_source(record.origin);
        return true;
    }
    if (podman_origin_) {
        // Podman's storage is on one node. On the others, the stored copy is all there is.
        return *podman_origin_ == record.origin ||
               (podman_origin_->empty() && options_.pull != PullPolicy::always);
    }
    return is_remote() &&
           (options_.pull == PullPolicy::missing || options_.pull == PullPolicy::never);
}

/// A bare digest says nothing of where its image came from, but a name that it has does.
void Wanted::find_source_of_digest() {
    for (const Store& store : search_.stores()) {
        const Listing listing = list_store(store);
        std::vector<NameRecord> names = select(listing, digest_, options_.variables).names;
        // An image whose file is cut short or has gone is not listed.
        std::copy_if(listing.loose_names.begin(), listing.loose_names.end(),
                     std::back_inserter(names),
                     [&](const NameRecord& name) { return name.digest == digest_; });
        for (const NameRecord& name : names) {
            if (const SourceName origin = parse_source(name.origin); origin.kind != Kind::digest) {
                source_ = origin;
                return;
            }
        }
    }
    if (search_.by_digest(digest_)) {
        throw Error(
            fmt::format("{} is stored, but has no name that says where it came from", digest_),
            "put the repository before it, as REGISTRY/NAME@sha256:...");
    }
}

std::optional<Pulled> Wanted::find() {
    if (auto found = digest_.empty() ? std::nullopt : take(search_.by_digest(digest_), digest_)) {
        return found;
    }
    if (accepts_stored_name() && (digest_.empty() || digest_ == named_->record.digest)) {
        return take(named_->image, named_->record.digest);
    }
    return std::nullopt;
}

void Wanted::refuse_forbidden_pull() const {
    if (is_remote() && options_.pull == PullPolicy::never) {
        throw ImageNotFound(
            fmt::format("no store has {} for {}, and the pull policy is \"never\"", quote(name_),
                        search_.platform().str()),
            "import it first with \"brolga pull\"; searched: " + joined(options_.stores, ", "));
    }
}

std::unique_ptr<Source> Wanted::open(Effort effort) {
    refuse_forbidden_pull();
    check_local_source(source_, options_);
    return open_source(source_, digest_, options_, effort);
}

bool Wanted::needs_verifying() {
    if (!is_remote() || options_.pull != PullPolicy::always) {
        return false;
    }
    const Policy policy = policy_for(options_);
    const auto names = RegistriesConf::load(options_.variables).candidates(source_.reference);
    return std::any_of(names.begin(), names.end(), [&](const Reference& name) {
        return !policy.rule(identity_of(name)).accepts_anything();
    });
}

void Wanted::record_name(const Store& store, const Source& source) const {
    if (asked_.kind == Kind::digest || (named_ && named_->record.given)) {
        return;
    }
    const auto old = store.name(source.name);
    const std::string origin = podman_origin_.value_or(source.name);
    if (old && (old->given || (old->digest == source.digest && old->origin == origin))) {
        return;
    }
    if (old && is_pinned_) {
        // A job that has waited in the queue must not move the tag back.
        try {
            if (open_source(source_, "", options_, Effort::quick)->digest != source.digest) {
                return;
            }
        } catch (const Error& error) {
            log::debug(error.what());
            return;
        }
    }
    store.set_name({source.name, source.digest, origin});
}

Pulled Wanted::import(const Store& store, bool even_if_stored) {
    const bool repair = mode_.repair;
    std::optional<Pulled> found;
    std::unique_ptr<Lease> asking;
    if (repair && asked_.kind == Kind::digest) {
        find_source_of_digest();
    } else if (repair || even_if_stored) {
        accepts_stored_name();
    } else if (!digest_.empty() || (is_remote() && options_.pull == PullPolicy::missing)) {
        // Taken before the registry is asked anything, so that a large job asks it only once.
        const std::string question =
            (digest_.empty() ? source_.str() : digest_) + " " + search_.platform().str();
        const auto done = [&] {
            search_.refresh(store);
            return (found = find()).has_value();
        };
        asking = Lease::take(store, "ask-" + digest_hex(sha256_digest(question)), "import " + name_,
                             done, options_);
        if (found) {
            return *found;
        }
    }
    std::unique_ptr<Source> source;
    try {
        source = open(Effort::patient);
    } catch (const Unreachable& error) {
        if (named_ && digest_.empty() && options_.pull == PullPolicy::newer &&
            (found = take(named_->image, named_->record.digest))) {
            log::warn(fmt::format("{}; using the stored image", error.what()));
            return *found;
        }
        throw;
    }
    Import import(*source, options_);
    const Verification verification = verify_source(*source, import.digest(), options_);
    name_ = named_ && named_->record.given ? name_ : source->name;
    const auto done = [&] {
        search_.refresh(store, import.digest());
        found = repair ? std::nullopt : take(search_.by_digest(import.digest()), source->digest);
        return found.has_value();
    };
    try {
        // Under a second lease, because several names may mean one image.
        std::shared_ptr<Hold> hold;
        if (const auto record = import.publish(store, search_, repair, done, hold)) {
            found = Pulled{name_, source->digest, "", {store, *record}, true, hold};
        }
    } catch (const SystemError& error) {
        if (error.code() == ENOSPC || error.code() == EDQUOT) {
            throw SystemError("cannot import " + quote(name_) + " into " + quote(store.directory()),
                              error.code(),
                              "free space with \"brolga gc\" or \"brolga rmi\", or set "
                              "EDF_IMAGESTORE to a directory with more room");
        }
        throw;
    }
    const bool is_here = found->image.store.directory() == store.directory();
    const Evidence evidence(store, import.digest());
    if (repair) {
        evidence.remove_damaged();
    }
    if (is_here) {
        evidence.save(verification);
    }
    import.save_indexes(store);
    record_name(store, *source);
    if (is_here && (found->imported || mode_.renew_sboms)) {
        import.keep_sboms(store);
    }
    found->origin = source->name;
    return *found;
}

HeldImage Wanted::import_throwaway() {
    const std::unique_ptr<Source> source = open(Effort::patient);
    const std::string directory = value_or(options_.variables, "TMPDIR", "/var/tmp");
    const auto keeper = std::make_shared<Keeper>();
    keeper->throwaway = make_nameless_file(directory);
    Import import(*source, options_);
    verify_source(*source, import.digest(), options_);
    import.write(keeper->throwaway.get(), directory);
    return {{.name = source->name,
             .digest = import.digest(),
             .path = fmt::format("/proc/{}/fd/{}", getpid(), keeper->throwaway.get()),
             .config = parse_image_config(import.config())},
            keeper};
}

Pin Wanted::protect(const std::string& digest) const {
    Pin pin{Pin::State::in_registry, digest};
    for (const auto& [store, record] : search_.every_platform(digest)) {
        if (options_.job_may_queue) {
            mark_queued(store, record.digest, options_.pin_token);
        }
        // As in `take`, the mark comes first.
        if (!options_.job_may_queue || status_of(store.path(Store::record_file(record.digest)))) {
            pin.state = Pin::State::stored;
        }
    }
    if (const auto image = search_.by_digest(digest)) {
        pin.config = parse_image_config(image->record.config);
    }
    return pin;
}

/// No node will verify what is stored already. For the rest, this only spares a wait in the queue.
void Wanted::verify_early(Source& source) const {
    if (!needs_signatures(source, options_)) {
        return;
    }
    const std::vector<StoredImage> stored = search_.every_platform(source.digest);
    for (const StoredImage& image : stored) {
        verify_source(source, image.record.digest, options_);
    }
    if (!stored.empty()) {
        return;
    }
    const Manifest top = parse_manifest(source.manifest(source.digest));
    const auto ours = top.is_index ? choose_image(top.manifests, search_.platform())
                                   : Descriptor{.digest = source.digest};
    try {
        if (ours && !ours->is_index()) {
            verify_source(source, ours->digest, options_);
        }
    } catch (const Unreachable& error) {
        log::debug(error.what());
    }
}

Pin Wanted::pin() {
    if (asked_.kind == Kind::file) {
        if (access(asked_.location.c_str(), F_OK) != 0 && errno == ENOENT) {
            throw ImageNotFound("the image file " + quote(asked_.location) + " does not exist");
        }
        return {.config = open_image_file(asked_.location).config};
    }
    if (digest_.empty() && accepts_stored_name()) {
        digest_ = named_->record.digest;
    }
    if (Pin pin = digest_.empty() ? Pin{} : protect(digest_); pin.state == Pin::State::stored) {
        return pin;
    }
    if (source_.kind == Kind::podman) {
        if (options_.import_store.empty()) {
            throw Error(quote(name_) + " is only on this node, and there is no store to copy it to",
                        "set EDF_IMAGESTORE to a directory that all nodes share");
        }
        return protect(import(Store::create(options_.import_store, options_)).digest);
    }
    try {
        const std::unique_ptr<Source> source = open(Effort::quick);
        verify_early(*source);
        Pin pin = protect(source->digest);
        if (pin.state == Pin::State::stored && !options_.import_store.empty()) {
            // No node will import it, so this is the only chance to record where the tag points.
            try {
                record_name(Store::create(options_.import_store, options_), *source);
            } catch (const Error& error) {
                log::debug(error.what());
            }
        }
        return pin;
    } catch (const Unreachable& error) {
        if (named_ && digest_.empty() && options_.pull == PullPolicy::newer) {
            log::warn(fmt::format("{}; using the stored image", error.what()));
            return protect(named_->record.digest);
        }
        return {.state = Pin::State::unreachable, .digest = digest_, .problem = error.what()};
    }
}

HeldImage held(const Pulled& pulled) {
    const auto& [store, record] = pulled.image;
    return {{.name = pulled.name,
             .digest = record.digest,
             .path = store.image_file(record),
             .config = parse_image_config(record.config)},
            std::make_shared<Keeper>(Keeper{pulled.hold}),
            pulled.hold->path()};
}

/// Calls `use` with what the site's stores say of a source, where jobs may run nothing else.
template <typename Use>
auto among_site_images(const std::string& source, const std::string& pinned_digest,
                       const Options& options, const Use& use) {
    const Options confined = site_stores_only(options);
    const Kind kind = parse_source(source).kind;
    try {
        if (kind == Kind::registry || kind == Kind::digest) {
            Wanted wanted(source, pinned_digest, confined);
            if (auto result = use(wanted)) {
                return *result;
            }
        }
    } catch (const ImageNotFound& missing) {
        log::debug(missing.what());
    }
    refuse_foreign_image(pinned_digest.empty() ? source : source + " as " + pinned_digest,
                         confined);
}

std::optional<Pulled> find_for_job(Wanted& wanted, const Options& options) {
    auto found = wanted.find();
    if (found && options.admission == Admission::verified) {
        require_verified(found->image, found->name);
    }
    return found;
}

/// The pin waits in the store for the image, whoever imports it first.
void pin_before_import(const std::string& digest, const Options& options) {
    try {
        if (options.job_may_queue && !digest.empty() && !options.import_store.empty()) {
            mark_queued(Store::create(options.import_store, options), digest, options.pin_token);
        }
    } catch (const Error& error) {
        log::debug(error.what());
    }
}

/// A job that starts only once needs its pin no longer, now that a mark has taken over. Nor does
/// a batch job, whose hold leaves another. An allocation keeps it for its later steps.
HeldImage start_job(const Pulled& pulled, const std::string& pinned_digest,
                    const Options& options) {
    const bool starts_once = !is_job_pin_token(options.pin_token);
    if (!options.pin_token.empty() && pulled.hold->has_mark() &&
        (starts_once || options.job_may_run_again)) {
        const auto& [store, record] = pulled.image;
        unmark_queued(store, record.digest, options.pin_token);
        // The rest of an array may need the index's other platforms.
        if (starts_once && !pinned_digest.empty() && pinned_digest != record.digest) {
            unmark_queued(store, pinned_digest, options.pin_token);
        }
    }
    return held(pulled);
}

}  // namespace

PullPolicy parse_pull_policy(const std::string& name) {
    static const std::map<std::string, PullPolicy> policies{{"missing", PullPolicy::missing},
                                                            {"newer", PullPolicy::newer},
                                                            {"always", PullPolicy::always},
                                                            {"never", PullPolicy::never}};
    if (!policies.contains(name)) {
        throw UsageError(quote(name) + " is not a pull policy",
                         "use missing, newer, always or never");
    }
    return policies.at(name);
}

Pin pin(const std::string& source, const Options& options) {
    if (options.admission == Admission::any) {
        Pin pin = Wanted(source, "", options).pin();
        if (pin.state != Pin::State::stored) {
            pin_before_import(pin.digest, options);
        }
        return pin;
    }
    return among_site_images(source, "", options, [&](Wanted& wanted) {
        // Nothing is found if the image is stored only for other nodes, which will judge it.
        find_for_job(wanted, options);
        return std::optional(wanted.pin());
    });
}

void HeldImage::renew() const {
    if (const auto* keeper = static_cast<const Keeper*>(hold.get()); keeper && keeper->hold) {
        keeper->hold->renew();
    }
}

HeldImage acquire(const std::string& source, const std::string& pinned_digest,
                  const Options& options, const std::function<void()>& before_import) {
    if (options.admission != Admission::any) {
        const auto find = [&](Wanted& wanted) { return find_for_job(wanted, options); };
        return start_job(among_site_images(source, pinned_digest, options, find), pinned_digest,
                         options);
    }
    if (const SourceName name = parse_source(source); name.kind == Kind::file) {
        return {open_image_file(name.location)};
    }
    Wanted wanted(source, pinned_digest, options);
    if (const auto found = find_for_job(wanted, options)) {
        return start_job(*found, pinned_digest, options);
    }
    wanted.refuse_forbidden_pull();
    if (before_import) {
        before_import();
    }
    if (!options.import_store.empty() && let_first_node_begin(options.variables)) {
        if (const auto found = Wanted(source, pinned_digest, options).find()) {
            return start_job(*found, pinned_digest, options);
        }
    }
    std::optional<Store> store;
    try {
        if (!options.import_store.empty()) {
            store = Store::create(options.import_store, options);
        }
    } catch (const Error& error) {
        log::warn(fmt::format("{}; importing a copy for this launch alone", error.what()));
    }
    return store ? start_job(wanted.import(*store), pinned_digest, options)
                 : wanted.import_throwaway();
}

Pulled pull(const std::string& source, const Options& options, PullMode mode) {
    mode.renew_sboms = true;
    Wanted wanted(source, "", options, mode);
    auto found = mode.repair ? std::nullopt : wanted.find();
    if (found && !wanted.needs_verifying()) {
        // Asked for by digest, it must outlast the tag under which it happens to be stored.
        const Store& store = found->image.store;
        if (!parse_source(source).reference.digest.empty() &&
            store.directory() == options.import_store && !store.name(found->name)) {
            store.set_name({found->name, found->digest, found->name});
        }
        return *found;
    }
    wanted.refuse_forbidden_pull();
    if (options.import_store.empty()) {
        throw Error("there is no store to import into",
                    "give --store DIR, or set EDF_IMAGESTORE to a directory");
    }
    Pulled pulled = wanted.import(Store::create(options.import_store, options), found.has_value());
    warn_if_unverified(pulled.image, pulled.name, options);
    return pulled;
}

std::string checked_given_name(const std::string& name) {
    const SourceName parsed = parse_source(name);
    if (parsed.kind != Kind::registry || !parsed.reference.digest.empty() ||
        !parsed.reference.user.empty()) {
        throw Error(quote(name) + " cannot be given to an image",
                    "use a name such as \"pytorch\" or \"team/app:2.1\"");
    }
    return parsed.str();
}

std::string give_name(const Store& store, const std::string& name, const std::string& digest,
                      const std::string& origin, const Options& options) {
    const NameRecord record{checked_given_name(name), digest, origin, true};
    const Neighbours neighbours(store, options);
    const auto old = store.name(record.name);
    if (!old || to_json(*old) != to_json(record)) {
        store.set_name(record);
    }
    if (old && old->digest != digest) {
        neighbours.retract(*old);
    }
    neighbours.announce(record);
    return record.name;
}

ConvertResult convert_to_file(const std::string& source, const std::string& path,
                              const Options& options) {
    const SourceName name = parse_source(source);
    // A file that was kept from others stays so.
    const auto replaced = status_of(path);
    AtomicFile file(path, replaced ? replaced->st_mode & 0666 : 0666);
    Options fresh = options;
    fresh.pull = PullPolicy::always;
    // A given name or a digest may exist nowhere but in a store.
    const auto stored = Wanted(source, "", fresh).find();
    if (!stored) {
        check_local_source(name, options);
    }
    ConvertResult result;
    if (stored || name.kind == Kind::file) {
        result = rewrite_image_file(stored ? held(*stored).image : open_image_file(name.location),
                                    file.fd(), options.conversion, &interrupted);
    } else {
        const auto from = open_source(name, "", options, Effort::patient);
        Import import(*from, options);
        verify_source(*from, import.digest(), options);
        result = import.write(file.fd(), std::filesystem::absolute(path).parent_path());
    }
    throw_if_interrupted();
    file.commit();
    return result;
}

}  // namespace brolga::parallax
