#include "parallax/registry/repository_writer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"

namespace brolga::parallax {

namespace {

/// Registries on S3 want at least 5 MiB.
constexpr uint64_t chunk_bytes = 16 << 20;

/// As in Podman, mirrors and other locations are for pulling only.
Endpoint endpoint_for(const Reference& name, const Options& options) {
    const Endpoint own = RegistriesConf::load(options.variables).endpoints(name).back();
    const auto& listed = options.insecure_registries;
    return {name, (own.insecure && own.reference.host == name.host) ||
                      std::count(listed.begin(), listed.end(), name.host) > 0};
}

/// From "Range: 0-LAST". Nothing for "0-0", which registries also say when they have no byte.
std::optional<uint64_t> bytes_received(const HttpResponse& response) {
    const std::string range = response.header("range");
    const auto last = parse_number<uint64_t>(range.substr(range.find('-') + 1));
    return last > 0 ? std::optional(*last + 1) : std::nullopt;
}

}  // namespace

struct RepositoryWriter::Upload {
    const Descriptor& blob;
    const Read& read;
    /// Where the next request goes; nothing while the registry has no upload open.
    std::optional<Url> location;
    uint64_t offset = 0;
    /// A request got no answer, and some of its bytes may have arrived.
    bool offset_is_unknown = false;
    bool was_resumed = false;
    bool is_done = false;
};

RepositoryWriter::RepositoryWriter(const Reference& name, const Options& options)
    : options_(options),
      endpoint_(endpoint_for(name, options)),
      client_(endpoint_, options, Effort::patient, Deadline::never()) {
    client_.ask_to_push();
}

bool RepositoryWriter::has(const Descriptor& blob) {
    // The answer to HEAD gives no reason for a refusal. That to the upload will.
    return send_until_answered(request("HEAD", "/blobs/" + blob.digest)).ok();
}

bool RepositoryWriter::mount(const Descriptor& blob, const std::string& other) {
    RegistryClient& client =
        mounters_.try_emplace(other, endpoint_, options_, Effort::patient, Deadline::never())
            .first->second;
    client.ask_to_push(other);
    const HttpRequest asking =
        request("POST", fmt::format("/blobs/uploads/?mount={}&from={}", url_encode(blob.digest),
                                    url_encode(other)));
    try {
        // A registry that will not mount it opens an upload instead, which it forgets in time.
        return client.fetch(asking, "a mount").status == 201;
    } catch (const Error& error) {
        throw_if_interrupted();
        log::debug(error.what());
        return false;
    }
}

void RepositoryWriter::upload(const Descriptor& blob, const Read& read) {
    Upload upload{blob, read};
    uint64_t furthest = 0;
    for (int failures = 0; !upload.is_done;) {
        Fault fault;
        const bool went_well = !upload.location           ? begin(upload, fault)
                               : upload.offset_is_unknown ? ask_for_offset(upload, fault)
                                                          : send_next(upload, fault);
        if (upload.offset > furthest) {
            furthest = upload.offset;
            failures = 0;
        }
        if (!went_well) {
            client_.wait_to_retry(++failures, fault, nullptr);
        }
    }
}

void RepositoryWriter::tag(const std::string& manifest, const std::string& media_type) {
    HttpRequest putting = request("PUT", "/manifests/" + endpoint_.reference.tag);
    putting.headers = {"Content-Type: " + media_type};
    putting.body_size = manifest.size();
    putting.body = [&](uint64_t offset, char* buffer, size_t size) {
        manifest.copy(buffer, size, offset);
    };
    require_success(send_until_answered(putting), "the manifest");
}

bool RepositoryWriter::begin(Upload& upload, Fault& fault) {
    const HttpRequest asking = request("POST", "/blobs/uploads/");
    const auto response = send(asking, fault);
    if (response) {
        require_success(*response, "an upload");
        upload.location = location_in(*response, asking.url);
        upload.offset = 0;
        upload.was_resumed = false;
    }
    return response.has_value();
}

bool RepositoryWriter::ask_for_offset(Upload& upload, Fault& fault) {
    const auto response = send({.url = *upload.location}, fault);
    if (!response) {
        return false;
    }
    upload.offset_is_unknown = false;
    const auto received = response->ok() ? bytes_received(*response) : std::nullopt;
    if (received && received <= upload.blob.size) {
        upload.location = location_in(*response, *upload.location);
        upload.offset = *received;
        upload.was_resumed = true;
    } else {
        // It closes an upload that is complete. Version 2 of Distribution also closes one that was
        // cut in the middle of a chunk.
        upload.location.reset();
        upload.is_done = has(upload.blob);
    }
    return true;
}

bool RepositoryWriter::send_next(Upload& upload, Fault& fault) {
    const uint64_t start = upload.offset;
    const uint64_t left = upload.blob.size - start;
    const bool is_chunk = left > 0 && (start > 0 || (takes_chunks_ && left > chunk_bytes));
    HttpRequest sending{.url = *upload.location,
                        .headers = {"Content-Type: application/octet-stream"},
                        .method = is_chunk ? "PATCH" : "PUT",
                        .body_size = is_chunk ? std::min(left, chunk_bytes) : left,
                        .body = [&](uint64_t offset, char* buffer, size_t size) {
                            upload.read(start + offset, buffer, size);
                        }};
    if (is_chunk) {
        sending.headers.push_back(
            fmt::format("Content-Range: {}-{}", start, start + sending.body_size - 1));
    } else {
        sending.url.rest += (sending.url.rest.find('?') == std::string::npos ? "?" : "&");
        sending.url.rest += "digest=" + url_encode(upload.blob.digest);
    }
    const auto response = send(sending, fault);
    if (!response) {
        upload.offset_is_unknown = true;
        return false;
    }
    if (response->ok()) {
        upload.location = is_chunk ? location_in(*response, sending.url) : upload.location;
        upload.offset += sending.body_size;
        upload.is_done = !is_chunk;
        return true;
    }
    const bool is_lost = upload.was_resumed || response->status == 404;
    if (!is_lost && (!is_chunk || response->status == 401 || response->status == 403)) {
        require_success(*response, "the blob " + short_digest(upload.blob.digest));
    }
    // Google's registry takes no chunks, and GitHub's only small ones.
    takes_chunks_ = takes_chunks_ && is_lost;
    upload.location.reset();
    fault = {fmt::format("{} answered {}", quote(sending.url.host), account_of(*response))};
    return !is_lost;
}

HttpRequest RepositoryWriter::request(const std::string& method, const std::string& path) const {
    HttpRequest made = client_.request_for(path);
    made.method = method;
    return made;
}

std::optional<HttpResponse> RepositoryWriter::send(const HttpRequest& request, Fault& fault) {
    return client_.exchange(client_.connection_, request, fault);
}

HttpResponse RepositoryWriter::send_until_answered(const HttpRequest& request) {
    for (int failures = 1;; ++failures) {
        Fault fault;
        if (auto response = send(request, fault)) {
            return std::move(*response);
        }
        client_.wait_to_retry(failures, fault, nullptr);
    }
}

void RepositoryWriter::require_success(const HttpResponse& response,
                                       const std::string& what) const {
    if (response.status == 401 || response.status == 403) {
        client_.deny(account_of(response));
    }
    if (!response.ok()) {
        throw Error(
            fmt::format("the registry {} refused {} for {}: {}", quote(endpoint_.reference.host),
                        what, quote(endpoint_.reference.path), account_of(response)),
            "check that the repository exists, may be written to, and has room");
    }
}

Url RepositoryWriter::location_in(const HttpResponse& response, const Url& asked) const {
    const std::string text = response.header("location");
    std::optional<Url> location = text.empty() ? asked : parse_url(text, asked);
    if (!location) {
        throw Error(quote(asked.host) + " continues the upload at an address that is not a URL",
                    "tell whoever runs the registry");
    }
    if (location->host == client_.host_) {
        // A registry behind a proxy that ends TLS often names itself by plain HTTP.
        location->scheme = client_.scheme_;
    } else if (location->scheme == "http" && client_.scheme_ == "https") {
        client_.check_downgrade(asked, *location);
    }
    return *location;
}

}  // namespace brolga::parallax
