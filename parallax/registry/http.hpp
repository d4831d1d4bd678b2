#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/deadline.hpp"
#include "base/variables.hpp"

// HTTP through libcurl, which is loaded on first use.
namespace brolga::parallax {

struct Url {
    std::string scheme;
    /// With its port.
    std::string host;
    /// From the first slash on.
    std::string rest;

    /// Without a port that is the scheme's own.
    std::string origin() const;
    std::string str() const { return scheme + "://" + host + rest; }
};

/// An http or https URL with no user name in it, or a path that is relative to `base`.
std::optional<Url> parse_url(std::string_view text, const Url& base = {});
std::string url_encode(std::string_view text);

struct TlsSettings {
    bool verify = true;
    /// PEM certificates, trusted beside the system's.
    std::string authorities;
    std::string client_certificate;
    std::string client_key;
};

struct HttpResponse {
    long status = 0;
    /// By lower-case name. A repeated header's values are joined with commas.
    std::map<std::string, std::string> headers;
    std::string body;
    /// What was asked for.
    Url url;

    bool ok() const { return status >= 200 && status < 300; }
    std::string header(const std::string& name) const;
};

struct HttpRequest {
    Url url;
    std::vector<std::string> headers;
    /// Makes it a POST.
    std::string form;
    /// Such as "HEAD" or "PUT". Those that send data send `body_size` bytes from `body`.
    std::string method;
    uint64_t body_size = 0;
    /// Fills the buffer from this offset. It may wait, and throw.
    std::function<void(uint64_t offset, char* buffer, size_t size)> body;
    TlsSettings tls;
    /// After so long with next to no data, the user is told.
    std::chrono::seconds patience{10};
    Deadline deadline = Deadline::never();
    const std::atomic<bool>* cancel = nullptr;
    /// The most that a body which no sink takes may weigh.
    size_t limit = 4 << 20;
    /// If set, receives a successful response's body piece by piece. It may wait, and throw.
    std::function<void(const HttpResponse&, std::string_view)> sink;
};

/// The request got no answer, or only part of one.
struct TransportFailure {
    enum class Kind {
        /// The server does not speak TLS, or not on this port.
        no_tls,
        no_connection,
        certificate,
        /// It sends next to nothing.
        too_slow,
        other
    };
    Kind kind = Kind::other;
    std::string message;
};

/// Keeps connections open between requests. For one thread at a time.
class Connection {
public:
    /// Proxies and extra authorities come from `variables`, which must outlive this object.
    explicit Connection(const Variables& variables);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    /// Follows no redirect. Gives nothing, and fills `failure`, if there is no whole answer.
    std::optional<HttpResponse> send(const HttpRequest& request, TransportFailure& failure);

private:
    const Variables& variables_;
    void* handle_;
};

}  // namespace brolga::parallax
