#include "parallax/registry/client.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <random>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::parallax {

namespace {

using namespace std::chrono_literals;

constexpr int max_attempts = 6;
/// An attempt that was too slow took a minute, and counts as so many.
constexpr int slow_attempt_weight = 3;
constexpr int max_redirects = 10;
constexpr uint64_t trickle_bytes = 64 << 10;
constexpr size_t max_pages = 16;

/// For a request that a registry may well refuse. One that cannot be reached is still an error.
template <typename Fetch>
std::optional<HttpResponse> unless_refused(const Fetch& fetch) {
    try {
        return fetch();
    } catch (const Cancelled&) {
        throw;
    } catch (const Unreachable&) {
        throw;
    } catch (const Error& error) {
        log::debug(error.what());
        return std::nullopt;
    }
}

std::optional<time_t> parse_http_date(const std::string& text) {
    tm parts{};
    if (strptime(text.c_str(), "%a, %d %b %Y %H:%M:%S", &parts) == nullptr) {
        return std::nullopt;
    }
    return timegm(&parts);
}

std::chrono::seconds retry_after(const HttpResponse& response) {
    const std::string text = response.header("retry-after");
    // A date is set against the server's own clock.
    const auto when = parse_http_date(text);
    const auto now = parse_http_date(response.header("date"));
    const long seconds = when && now ? *when - *now : parse_number<long>(text).value_or(0);
    return std::chrono::seconds(std::clamp(seconds, 0L, 60L));
}

bool is_passing(long status) {
    return status == 408 || status == 429 || (status >= 500 && status != 501);
}

/// From `Link: <URL>; rel="next"`. The login goes with it, so it must not lead elsewhere.
std::optional<Url> next_page(const HttpResponse& response, const Url& current) {
    const std::string link = response.header("link");
    const size_t relation = std::min(link.find("rel=\"next\""), link.find("rel=next"));
    if (relation == std::string::npos) {
        return std::nullopt;
    }
    const size_t start = link.rfind('<', relation) + 1;
    auto next = parse_url(link.substr(start, link.find('>', start) - start), current);
    if (!next || next->origin() != current.origin()) {
        throw Error(quote(current.host) + " continues its list of referrers on another server");
    }
    return next;
}

/// Ends a transfer that is not the range that was asked for.
struct WrongRange {};

}  // namespace

bool is_range_from(const HttpResponse& response, uint64_t offset, uint64_t size) {
    const std::string range = response.header("content-range");
    return response.status == 206 && range.starts_with(fmt::format("bytes {}-", offset)) &&
           (range.ends_with(fmt::format("/{}", size)) || range.ends_with("/*"));
}

std::string account_of(const HttpResponse& response) {
    const std::string summary = error_summary(response.body);
    return fmt::format("HTTP {}{}{}", response.status, summary.empty() ? "" : " ", summary);
}

RegistryClient::RegistryClient(Endpoint endpoint, const Options& options, Effort effort,
                               Deadline deadline)
    : endpoint_(std::move(endpoint)),
      variables_(options.variables),
      insecure_hosts_(options.insecure_registries),
      patience_(std::max(options.registry_timeout * 10 / 3, std::chrono::seconds(1))),
      effort_(effort),
      deadline_(deadline),
      host_(endpoint_.reference.host == "docker.io" ? "registry-1.docker.io"
                                                    : endpoint_.reference.host),
      scopes_{"repository:" + endpoint_.reference.path + ":pull"} {}

void RegistryClient::ask_to_push(const std::string& other) {
    scopes_ = {"repository:" + endpoint_.reference.path + ":pull,push"};
    if (!other.empty()) {
        scopes_.push_back("repository:" + other + ":pull");
    }
}

HttpRequest RegistryClient::request_for(const std::string& path) const {
    return {.url = {scheme_, host_, "/v2/" + endpoint_.reference.path + path},
            .deadline = deadline_};
}

std::string RegistryClient::manifest(const std::string& tag_or_digest) {
    return fetch_manifest(tag_or_digest, false).body;
}

std::optional<std::string> RegistryClient::manifest_digest(const std::string& tag_or_digest) {
    // Only the answer to a GET says why, and not every server knows HEAD.
    const auto response = unless_refused([&] { return fetch_manifest(tag_or_digest, true); });
    if (!response) {
        return std::nullopt;
    }
    const std::string digest = response->header("docker-content-digest");
    const std::string type = response->header("content-type");
    const bool is_usable = type.starts_with("application/vnd.oci.image.") ||
                           type.ends_with("manifest.v2+json") || type.ends_with("list.v2+json");
    return is_usable && is_sha256_digest(digest) ? std::optional(digest) : std::nullopt;
}

HttpResponse RegistryClient::fetch_manifest(const std::string& tag_or_digest, bool headers_only) {
    HttpRequest request = request_for("/manifests/" + tag_or_digest);
    request.method = headers_only ? "HEAD" : "";
    request.headers = {
        "Accept: application/vnd.oci.image.index.v1+json, "
        "application/vnd.oci.image.manifest.v1+json, "
        "application/vnd.docker.distribution.manifest.list.v2+json, "
        "application/vnd.docker.distribution.manifest.v2+json"};
    const char* separator = tag_or_digest.find(':') == std::string::npos ? ":" : "@";
    return fetch(request, "image " + quote(endpoint_.reference.path + separator + tag_or_digest));
}

std::string RegistryClient::small_blob(const std::string& digest, size_t limit) {
    HttpRequest request = request_for("/blobs/" + digest);
    request.limit = limit;
    return fetch(request, "blob " + digest).body;
}

std::vector<std::string> RegistryClient::referrers(const std::string& digest) {
    HttpRequest request = request_for("/referrers/" + digest);
    // Registries that lack the API refuse it in many ways, not only with the prescribed 404.
    HttpResponse response =
        unless_refused([&] { return fetch(request, "referrers"); }).value_or(HttpResponse{});
    std::vector<std::string> pages;
    while (trim(response.body).starts_with('{')) {
        pages.push_back(std::move(response.body));
        const auto next = next_page(response, request.url);
        if (next && pages.size() == max_pages) {
            throw Error(quote(host_) + " lists more than the limit of 16 pages of referrers");
        }
        request.url = next.value_or(request.url);
        response = next ? fetch(request, "referrers") : HttpResponse{};
    }
    return pages;
}

std::optional<std::string> RegistryClient::web_file(const std::string& url, size_t limit) {
    const auto address = parse_url(url);
    if (!address) {
        // It is not shown, as it may hold a password.
        throw Error("its address is not a file, http or https URL without a login");
    }
    const HttpRequest request{.url = *address, .deadline = deadline_, .limit = limit};
    for (int failures = 1;; ++failures) {
        RetryableFault fault;
        if (auto response = follow(connection_, request, "", fault)) {
            if (!response->ok() && response->status != 404) {
                throw Error(fmt::format("{} answered HTTP {}", quote(url), response->status));
            }
            return response->ok() ? std::optional(std::move(response->body)) : std::nullopt;
        }
        wait_to_retry(failures, fault, nullptr);
    }
}

void RegistryClient::hurry() {
    hurried_until_ = Deadline::after(60s);
}

HttpResponse RegistryClient::fetch(HttpRequest request, const std::string& what) {
    request.deadline = hurried_until_.value_or(request.deadline);
    for (int failures = 1;; ++failures) {
        RetryableFault fault;
        if (auto response = attempt(connection_, request, what, fault)) {
            return std::move(*response);
        }
        failures += fault.was_too_slow ? slow_attempt_weight - 1 : 0;
        const bool gives_up = hurried_until_ && (failures > 1 || fault.retry_after > 2s);
        wait_to_retry(gives_up ? max_attempts : failures, fault, nullptr);
    }
}

void RegistryClient::download(const Descriptor& blob, uint64_t offset,
                              const std::function<void(std::string_view)>& sink,
                              const std::atomic<bool>& cancel) {
    Connection connection(variables_);
    uint64_t delivered = offset;
    bool knows_ranges = true;
    for (int failures = 1;; ++failures) {
        const uint64_t before = delivered;
        std::optional<uint64_t> position;
        // Always from the registry's own URL: the one it redirected to may have expired.
        HttpRequest request = request_for("/blobs/" + blob.digest);
        request.cancel = &cancel;
        const uint64_t asked = knows_ranges ? delivered : 0;
        if (asked > 0) {
            request.headers = {fmt::format("Range: bytes={}-", asked)};
        }
        request.sink = [&](const HttpResponse& response, std::string_view data) {
            const bool is_partial = response.status == 206;
            if (!position && is_partial && !is_range_from(response, asked, blob.size)) {
                throw WrongRange();
            }
            const uint64_t start = position.value_or(is_partial ? asked : 0);
            position = start + data.size();
            if (start + data.size() > blob.size) {
                throw Error(fmt::format("{} sent bytes that are not among the {} of layer {}",
                                        quote(host_), blob.size, blob.digest));
            }
            // A server that ignores Range starts again from the beginning.
            data.remove_prefix(std::min<uint64_t>(delivered - start, data.size()));
            delivered += data.size();
            sink(data);
        };
        RetryableFault fault{fmt::format("{} cut layer {} short", quote(host_), blob.digest)};
        try {
            const auto response = exchange(connection, request, fault);
            if (response && response->status == 416 && asked > 0) {
                knows_ranges = false;
            } else if (response) {
                require_success(*response, "layer " + blob.digest);
            }
        } catch (const WrongRange&) {
            knows_ranges = false;
        }
        if (delivered == blob.size) {
            return;
        }
        // A trickle is no progress, or it would go on until the import's own time-out.
        if (delivered - before > (fault.was_too_slow ? trickle_bytes : 0)) {
            failures = 0;
        } else if (fault.was_too_slow) {
            failures += slow_attempt_weight - 1;
        }
        wait_to_retry(failures, fault, &cancel);
    }
}

void RegistryClient::wait_to_retry(int failures, const RetryableFault& fault,
                                   const std::atomic<bool>* cancel) const {
    std::random_device random;
    const std::chrono::milliseconds base = failures == 0 ? 50ms : 250ms * (1 << failures);
    const auto wait = std::max<std::chrono::milliseconds>(fault.retry_after, base) +
                      base * static_cast<long>(random() % 50) / 100;
    const int left = deadline_.poll_timeout();
    if (effort_ == Effort::quick || failures >= max_attempts ||
        (left >= 0 && left < wait.count())) {
        throw Unreachable(fault.message,
                          "check the registry's name, the network and https_proxy, or try later");
    }
    const std::string notice =
        fmt::format("{}; trying again in {:.1f} s", fault.message, wait.count() / 1000.0);
    (wait >= 2s ? log::info : log::debug)(notice);
    pause_for(wait, cancel);
}

std::optional<HttpResponse> RegistryClient::exchange(Connection& connection,
                                                     const HttpRequest& request,
                                                     RetryableFault& fault) {
    std::optional<HttpResponse> response;
    std::string used;
    // An upload may be sent on to other storage, which is not to see the login.
    const bool is_home = request.url.origin() == Url{request.url.scheme, host_}.origin();
    // The second round answers a challenge, or renews a token that has expired early.
    for (int round = 0; round < 2 && (!response || response->status == 401); ++round) {
        const std::string challenge = response ? response->header("www-authenticate") : "";
        const auto value = authorization(connection, request, challenge, used, fault);
        if (!value) {
            return std::nullopt;
        }
        used = *value;
        response = follow(connection, request, is_home ? used : "", fault);
        if (!response) {
            return std::nullopt;
        }
    }
    for (const std::string& text : parse_warnings(response->header("warning"))) {
        log::warn(fmt::format("the registry {} says {}", quote(host_), quote(text)));
    }
    return response;
}

std::optional<HttpResponse> RegistryClient::attempt(Connection& connection,
                                                    const HttpRequest& request,
                                                    const std::string& what,
                                                    RetryableFault& fault) {
    std::optional<HttpResponse> response = exchange(connection, request, fault);
    if (response) {
        require_success(*response, what);
    }
    return response;
}

void RegistryClient::require_success(const HttpResponse& response, const std::string& what) const {
    if (response.ok()) {
        return;
    }
    if (response.status == 401 || response.status == 403) {
        deny(account_of(response));
    }
    const std::string& host = endpoint_.reference.host;
    if (response.status == 404) {
        throw ImageNotFound(fmt::format("the registry {} has no {}", quote(host), what),
                            "check the spelling of the name and the tag");
    }
    throw Error(fmt::format("the registry {} refused to give {}: {}", quote(host), what,
                            account_of(response)));
}

std::optional<HttpResponse> RegistryClient::follow(Connection& connection, HttpRequest request,
                                                   const std::string& authorization,
                                                   RetryableFault& fault) {
    const std::vector<std::string> headers = request.headers;
    Url first = request.url;
    for (int hop = 0; hop <= max_redirects; ++hop) {
        const bool at_home = request.url.origin() == first.origin();
        request.headers = headers;
        if (at_home && !authorization.empty()) {
            request.headers.push_back("Authorization: " + authorization);
        }
        auto response = send(connection, request, fault);
        if (!response) {
            return std::nullopt;
        }
        first = hop == 0 ? request.url : first;
        // Messages name only the host: the rest of a storage URL is a signed secret.
        if (is_passing(response->status) ||
            (!at_home && (response->status == 401 || response->status == 403))) {
            fault = {.message = fmt::format("{} answered {}", quote(request.url.host),
                                            account_of(*response)),
                     .retry_after = retry_after(*response),
                     .status = response->status};
            return std::nullopt;
        }
        if (response->status < 300 || response->status >= 400) {
            return response;
        }
        const auto next = parse_url(response->header("location"), request.url);
        if (!next) {
            throw Error(quote(request.url.host) + " redirects to an address that is not a URL",
                        "tell whoever runs the registry");
        }
        if (next->scheme == "http" && first.scheme == "https" && !is_public_blob(first)) {
            check_downgrade(request.url, *next);
        }
        request.url = *next;
        request.form.clear();
    }
    throw Error(quote(first.host) + " redirects in circles");
}

bool RegistryClient::is_public_blob(const Url& url) const {
    const std::scoped_lock lock(mutex_);
    return !credentials_ && url.rest.starts_with(request_for("/blobs/").url.rest);
}

void RegistryClient::check_downgrade(const Url& from, const Url& target) const {
    if (endpoint_.insecure || (is_loopback(host_) && is_loopback(target.host)) ||
        std::count(insecure_hosts_.begin(), insecure_hosts_.end(), target.host) > 0 ||
        RegistriesConf::load(variables_).is_insecure(target.host)) {
        return;
    }
    throw Error(
        fmt::format("{} redirects to {} by plain HTTP, where anyone on the way can read the image",
                    quote(from.host), quote(target.host)),
        fmt::format("if you trust that network, add a [[registry]] with location = {} and "
                    "insecure = true to ~/.config/containers/registries.conf",
                    quote(target.host)));
}

std::optional<HttpResponse> RegistryClient::send(Connection& connection, HttpRequest& request,
                                                 RetryableFault& fault) {
    using Kind = TransportFailure::Kind;
    const bool to_registry = request.url.origin() == Url{request.url.scheme, host_}.origin();
    if (request.url.host == host_ && answered_ && request.url.scheme == "https") {
        request.url.scheme = scheme_;
    }
    const std::string certificates = to_registry ? endpoint_.reference.host : request.url.host;
    request.tls = tls_settings(certificates, variables_);
    if (!to_registry) {
        // Its token service and storage often share the registry's private authority.
        request.tls.authorities += tls_settings(endpoint_.reference.host, variables_).authorities;
    }
    request.tls.verify = !endpoint_.insecure;
    // A registry may copy or hash the whole of a blob before it answers the last request for it.
    request.patience = patience_ * (request.method == "PUT" ? 5 : 1);
    TransportFailure failure;
    auto response = connection.send(request, failure);
    const bool may_be_plain =
        endpoint_.insecure || (is_loopback(host_) && (failure.kind == Kind::no_tls ||
                                                      failure.kind == Kind::no_connection));
    if (!response && !answered_ && may_be_plain && !deadline_.passed()) {
        request.url.scheme = "http";
        response = connection.send(request, failure);
    }
    if (response) {
        if (!answered_) {
            answered_ = true;
            scheme_ = request.url.scheme;
        }
        return response;
    }
    if (!answered_ && may_be_plain && deadline_.passed()) {
        // There was no time to try plain HTTP, so what TLS made of the server means nothing.
        failure = {Kind::no_connection, "the request timed out"};
    }
    fault = {
        .message = fmt::format("cannot reach {}: {}", quote(request.url.host), failure.message),
        .was_too_slow = failure.kind == Kind::too_slow};
    if (failure.kind == Kind::certificate) {
        throw Error(fault.message,
                    fmt::format("if you trust its authority, put that certificate in "
                                "~/.config/containers/certs.d/{}/ca.crt",
                                certificates));
    }
    if (!answered_ && failure.message.find("wrong version number") != std::string::npos) {
        throw Error(fault.message,
                    "if it speaks only plain HTTP, mark it \"insecure = true\" in registries.conf");
    }
    // Retrying seldom brings a server into being, and an offline node should say so at once.
    if (!answered_ && (has_fallback_ || failure.kind == Kind::no_connection)) {
        wait_to_retry(max_attempts, fault, nullptr);
    }
    return std::nullopt;
}

std::optional<std::string> RegistryClient::authorization(Connection& connection,
                                                         const HttpRequest& request,
                                                         const std::string& challenge,
                                                         const std::string& refused,
                                                         RetryableFault& fault) {
    const std::lock_guard lock(mutex_);
    // If it differs from the refused one, another thread has just renewed it.
    if ((challenge.empty() || authorization_ != refused) && !renewal_.passed()) {
        return authorization_;
    }
    if (!challenge.empty()) {
        challenge_ = parse_challenge(challenge);
    }
    if (!credentials_) {
        const Url realm = parse_url(challenge_.parameters["realm"]).value_or(Url{});
        const Deadline limit = effort_ == Effort::quick ? deadline_ : Deadline::after(60s);
        try {
            credentials_ = find_credentials(endpoint_.reference, realm.host, variables_, limit);
        } catch (const Error& error) {
            if (!limit.passed()) {
                throw;
            }
            // A slow helper is no reason to refuse a job, whose nodes can give it more time.
            throw Unreachable(error.what());
        }
    }
    if (challenge_.scheme == "bearer") {
        return renew_token(connection, request, fault) ? std::optional(authorization_)
                                                       : std::nullopt;
    }
    if (challenge_.scheme != "basic" || !credentials_) {
        deny("HTTP 401");
    }
    return authorization_ = credentials_->basic();
}

bool RegistryClient::renew_token(Connection& connection, const HttpRequest& original,
                                 RetryableFault& fault) {
    const auto realm = parse_url(challenge_.parameters["realm"]);
    const bool plain_allowed =
        realm && (endpoint_.insecure || (scheme_ == "http" && is_loopback(realm->host)));
    if (!realm || (realm->scheme == "http" && !plain_allowed)) {
        throw Error("the registry " + quote(host_) + " names a token service that is not HTTPS");
    }
    const bool by_form = credentials_ && credentials_->is_identity_token;
    std::string query;
    for (const std::string& scope : scopes_) {
        query += (query.empty() ? "scope=" : by_form ? "+" : "&scope=") + url_encode(scope);
    }
    if (const std::string& service = challenge_.parameters["service"]; !service.empty()) {
        query += "&service=" + url_encode(service);
    }
    HttpRequest request{.url = *realm, .deadline = deadline_, .cancel = original.cancel};
    std::string login;
    if (by_form) {
        request.form = query + "&client_id=brolga&grant_type=refresh_token&refresh_token=" +
                       url_encode(credentials_->secret);
    } else {
        request.url.rest += (realm->rest.find('?') == std::string::npos ? "?" : "&") + query;
        login = credentials_ ? credentials_->basic() : "";
    }
    const auto response = follow(connection, request, login, fault);
    if (!response) {
        return false;
    }
    const Token token = response->ok() ? parse_token(response->body) : Token{};
    if (token.value.empty()) {
        deny(fmt::format("its token service {} answered HTTP {} and gave no token",
                         quote(realm->host), response->status));
    }
    authorization_ = "Bearer " + token.value;
    renewal_ = Deadline::after(std::chrono::milliseconds(token.lifetime) * 9 / 10);
    return true;
}

void RegistryClient::deny(const std::string& detail) const {
    const std::lock_guard lock(mutex_);
    const Reference& image = endpoint_.reference;
    const std::string who = credentials_
                                ? fmt::format("with the login {} from {}",
                                              quote(credentials_->user), credentials_->origin)
                                : "without a login";
    throw AccessDenied(
        fmt::format("the registry {} denies access to {} {}: {}", quote(image.host),
                    quote(image.path), who, detail),
        fmt::format("check the name{}, or log in where every node can see it: podman login "
                    "--authfile ~/.config/containers/auth.json {}",
                    credentials_ ? " and the password" : "", image.host));
}

}  // namespace brolga::parallax
