#include "parallax/registry/registry.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/registry/client.hpp"
#include "parallax/registry/split_download.hpp"

namespace brolga::parallax {

namespace {

class RegistrySource : public Source {
public:
    RegistrySource(const Endpoint& endpoint, bool has_fallback, const Options& options,
                   Effort effort, Deadline deadline)
        : client_(endpoint, options, effort, deadline) {
        const Reference& image = endpoint.reference;
        name = image.str();
        client_.set_has_fallback(has_fallback);
        const std::string& asked = image.digest.empty() ? image.tag : image.digest;
        // A submission seldom needs more than the digest.
        if (const auto stated =
                effort == Effort::quick ? client_.manifest_digest(asked) : std::nullopt;
            stated && (image.digest.empty() || stated == image.digest)) {
            digest = *stated;
            return;
        }
        top_ = client_.manifest(asked);
        digest = image.digest.empty() ? sha256_digest(top_) : image.digest;
        // A mirror that answers with something else is passed over.
        parse_manifest(manifest(digest));
    }

    void expect(const std::vector<Descriptor>& layers, const std::string& scratch) override {
        const auto fetch = [downloader = std::make_shared<SplitDownloader>(client_)](
                               const Descriptor& layer, const Downloads::Sink& sink,
                               const Downloads::Reader& reader) {
            downloader->download(layer, sink, reader);
        };
        downloads_ = std::make_unique<Downloads>(fetch, layers, scratch);
    }

    std::unique_ptr<ByteStream> open(const Descriptor& layer) override {
        return downloads_->open(layer);
    }

    std::optional<std::string> tagged(const std::string& tag) override {
        try {
            return client_.manifest(tag);
        } catch (const ImageNotFound&) {
            return std::nullopt;
        } catch (const AccessDenied&) {
            // It has given us the image, so this is its way of saying that there is no such tag.
            return std::nullopt;
        }
    }

    std::vector<std::string> referrers(const std::string& subject) override {
        std::vector<std::string> pages = client_.referrers(subject);
        if (auto index = pages.empty() ? tagged("sha256-" + digest_hex(subject)) : std::nullopt) {
            pages.push_back(std::move(*index));
        }
        return pages;
    }

    std::optional<std::string> web_file(const std::string& url, size_t limit) override {
        return client_.web_file(url, limit);
    }

    void hurry() override { client_.hurry(); }

private:
    std::string read_manifest(const std::string& wanted) override {
        if (wanted == digest && top_.empty()) {
            top_ = client_.manifest(wanted);
        }
        return wanted == digest ? top_ : client_.manifest(wanted);
    }
    std::string read_blob(const std::string& wanted, size_t limit) override {
        return client_.small_blob(wanted, limit);
    }

    RegistryClient client_;
    std::string top_;
    std::unique_ptr<Downloads> downloads_;
};

/// What went wrong at each place that was tried.
class Failures {
public:
    /// A mirror's failure is shown, but does not decide whether the image exists.
    void add(const Error& error, bool decides) {
        log::debug(error.what());
        messages_.emplace_back(error.what());
        // The image may well be on the registry that did not answer, so that outranks the rest.
        const int rank = dynamic_cast<const Unreachable*>(&error) != nullptr     ? 4
                         : dynamic_cast<const ImageNotFound*>(&error) != nullptr ? 1
                         : dynamic_cast<const AccessDenied*>(&error) != nullptr  ? 2
                                                                                 : 3;
        if (decides && rank > rank_) {
            rank_ = rank;
            hint_ = error.hint();
        }
    }

    [[noreturn]] void raise(const std::string& heading) const {
        const char* separator = messages_.size() > 1 ? "\n  " : " ";
        const std::string message = heading + ":" + separator + joined(messages_, separator);
        switch (rank_) {
        case 1:
            throw ImageNotFound(message, hint_);
        case 2:
            throw AccessDenied(message, hint_);
        case 4:
            throw Unreachable(message, hint_);
        default:
            throw Error(message, hint_);
        }
    }

private:
    std::vector<std::string> messages_;
    std::string hint_;
    int rank_ = 0;
};

}  // namespace

std::unique_ptr<Source> open_registry(const Reference& name, const std::string& pinned_digest,
                                      const Options& options, Effort effort,
                                      const std::function<void(const Reference&)>& check_policy) {
    const RegistriesConf conf = RegistriesConf::load(options.variables);
    conf.refuse_ambiguous(name);
    const Deadline deadline = Deadline::after(effort == Effort::quick ? options.registry_timeout
                                                                      : options.import_timeout);
    Failures failures;
    std::vector<std::string> readings;
    for (const Reference& candidate : conf.candidates(name)) {
        readings.push_back(quote(candidate.str()));
        std::vector<Endpoint> endpoints;
        try {
            check_policy(candidate);
            // By the name as it was written: a pinned tag goes to the mirrors that gave the pin.
            endpoints = conf.endpoints(candidate);
        } catch (const AccessDenied& blocked) {
            failures.add(blocked, true);
        } catch (const Rejected& rejected) {
            if (conf.candidates(name).size() == 1) {
                throw;
            }
            failures.add(rejected, true);
        }
        for (Endpoint& endpoint : endpoints) {
            const bool is_mirror = &endpoint != &endpoints.back();
            const auto& insecure = options.insecure_registries;
            endpoint.insecure |=
                std::count(insecure.begin(), insecure.end(), endpoint.reference.host) > 0;
            const Reference place = endpoint.reference;
            if (!pinned_digest.empty()) {
                endpoint.reference.digest = pinned_digest;
            }
            try {
                auto source = std::make_unique<RegistrySource>(endpoint, is_mirror, options, effort,
                                                               deadline);
                source->name = candidate.str();
                source->place = place;
                return source;
            } catch (const Cancelled&) {
                throw;
            } catch (const Error& error) {
                failures.add(error, !is_mirror);
            }
        }
    }
    failures.raise("cannot pull " + joined(readings, " or "));
}

}  // namespace brolga::parallax
