#pragma once

#include <mutex>

#include "parallax/common/options.hpp"
#include "parallax/registry/credentials.hpp"
#include "parallax/registry/http.hpp"
#include "parallax/registry/settings.hpp"
#include "parallax/source/source.hpp"

namespace brolga::parallax {

/// Such as 'HTTP 404 "NAME_UNKNOWN: repository name not known"'.
std::string account_of(const HttpResponse& response);
/// Whether this is a partial answer that starts at `offset` in a blob of `size` bytes.
bool is_range_from(const HttpResponse& response, uint64_t offset, uint64_t size);

/// Talks to one repository: authentication, redirects, retries, and resumption of downloads.
class RegistryClient {
public:
    RegistryClient(Endpoint endpoint, const Options& options, Effort effort, Deadline deadline);

    /// These six are for the thread that made the client.
    std::string manifest(const std::string& tag_or_digest);
    /// By a HEAD request, which Docker Hub does not count as a pull. Nothing if that tells too
    /// little.
    std::optional<std::string> manifest_digest(const std::string& tag_or_digest);
    std::string small_blob(const std::string& digest, size_t limit);
    /// The pages that the referrers API gives; none if the registry lacks it.
    std::vector<std::string> referrers(const std::string& digest);
    /// From any server, with no login. Nothing if it has no such file.
    std::optional<std::string> web_file(const std::string& url, size_t limit);
    /// Gives those above one more minute in all, and two attempts each.
    void hurry();

    /// Gives `sink` each of the blob's bytes from `offset` on, once and in order. Any thread may
    /// call it, once a manifest has been fetched.
    void download(const Descriptor& blob, uint64_t offset,
                  const std::function<void(std::string_view)>& sink,
                  const std::atomic<bool>& cancel);

    /// Makes an absent server fail at once, where another endpoint can be tried.
    void set_has_fallback(bool has_fallback) { has_fallback_ = has_fallback; }

    /// Asks token services for the right to write as well, and to read the repository `other`.
    void ask_to_push(const std::string& other = {});

private:
    friend class RangeReader;
    friend class RepositoryWriter;

    /// Whether an attempt may be repeated, and what went wrong.
    struct RetryableFault {
        std::string message;
        std::chrono::seconds retry_after{0};
        bool was_too_slow = false;
        /// Of the answer, if one came.
        long status = 0;
    };

    HttpRequest request_for(const std::string& path) const;
    HttpResponse fetch_manifest(const std::string& tag_or_digest, bool headers_only);
    HttpResponse fetch(HttpRequest request, const std::string& what);
    /// One attempt, with a login if that is asked for. Gives nothing after a passing fault.
    std::optional<HttpResponse> exchange(Connection& connection, const HttpRequest& request,
                                         RetryableFault& fault);
    /// One attempt. Gives nothing after a passing fault, and throws after a lasting one.
    std::optional<HttpResponse> attempt(Connection& connection, const HttpRequest& request,
                                        const std::string& what, RetryableFault& fault);
    void require_success(const HttpResponse& response, const std::string& what) const;
    std::optional<HttpResponse> follow(Connection& connection, HttpRequest request,
                                       const std::string& authorization, RetryableFault& fault);
    /// Such a blob is no secret, and is checked by its digest, so it needs no TLS.
    bool is_public_blob(const Url& url) const;
    /// Throws unless a redirect from HTTPS may lead to plain HTTP at `target`.
    void check_downgrade(const Url& from, const Url& target) const;
    std::optional<HttpResponse> send(Connection& connection, HttpRequest& request,
                                     RetryableFault& fault);
    /// The Authorization value to use now, other than the one that was `refused` with `challenge`.
    std::optional<std::string> authorization(Connection& connection, const HttpRequest& request,
                                             const std::string& challenge,
                                             const std::string& refused, RetryableFault& fault);
    bool renew_token(Connection& connection, const HttpRequest& original, RetryableFault& fault);
    void wait_to_retry(int failures, const RetryableFault& fault,
                       const std::atomic<bool>* cancel) const;
    [[noreturn]] void deny(const std::string& detail) const;

    const Endpoint endpoint_;
    const Variables variables_;
    const std::vector<std::string> insecure_hosts_;
    const std::chrono::seconds patience_;
    const Effort effort_;
    const Deadline deadline_;
    const std::string host_;
    Connection connection_{variables_};
    std::vector<std::string> scopes_;
    bool has_fallback_ = false;
    std::optional<Deadline> hurried_until_;
    /// Settled by the first answer, before any other thread starts.
    std::string scheme_ = "https";
    bool answered_ = false;

    mutable std::recursive_mutex mutex_;
    Challenge challenge_;
    std::optional<Credentials> credentials_;
    std::string authorization_;
    Deadline renewal_ = Deadline::never();
};

}  // namespace brolga::parallax
