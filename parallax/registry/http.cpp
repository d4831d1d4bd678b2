#include "parallax/registry/http.hpp"

#include <curl/curl.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <memory>

#include "base/fd.hpp"
#include "base/fd_path.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/percent.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/oci/reference.hpp"

namespace brolga::parallax {

namespace {

/// Linking libcurl would add its thirty libraries to the start of every job.
class Curl {
    void* library_ = load();

    static void* load() {
        void* library = dlopen("libcurl.so.4", RTLD_LAZY | RTLD_LOCAL);
        if (library == nullptr) {
            throw Error(fmt::format("cannot load libcurl: {}", dlerror()),
                        "install it on this node to use registries");
        }
        return library;
    }

    template <typename Function>
    Function* find(const char* name) const {
        void* address = dlsym(library_, name);
        if (address == nullptr) {
            throw Error(fmt::format("libcurl has no function {}", name));
        }
        return reinterpret_cast<Function*>(address);
    }

public:
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name being declared.
#define BROLGA_CURL_FUNCTION(name) \
    decltype(&curl_##name) name = find<decltype(curl_##name)>("curl_" #name)
    BROLGA_CURL_FUNCTION(global_init);
    BROLGA_CURL_FUNCTION(easy_init);
    BROLGA_CURL_FUNCTION(easy_cleanup);
    BROLGA_CURL_FUNCTION(easy_reset);
    BROLGA_CURL_FUNCTION(easy_setopt);
    BROLGA_CURL_FUNCTION(easy_perform);
    BROLGA_CURL_FUNCTION(easy_getinfo);
    BROLGA_CURL_FUNCTION(easy_strerror);
    BROLGA_CURL_FUNCTION(slist_append);
    BROLGA_CURL_FUNCTION(slist_free_all);
    BROLGA_CURL_FUNCTION(url);
    BROLGA_CURL_FUNCTION(url_cleanup);
    BROLGA_CURL_FUNCTION(url_set);
    BROLGA_CURL_FUNCTION(url_get);
    BROLGA_CURL_FUNCTION(free);
#undef BROLGA_CURL_FUNCTION
    // NOLINTEND(bugprone-macro-parentheses)

    Curl() {
        global_init(CURL_GLOBAL_DEFAULT);
    }
};

const Curl& curl() {
    static const Curl functions;
    return functions;
}

std::string lower_case(std::string_view text) {
    std::string lower(text);
    for (char& c : lower) {
        c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    }
    return lower;
}

/// A transfer is stalled while it waits for this much more data, and is given up after so many
/// times the request's patience.
constexpr size_t stall_bytes = 16 << 10;
constexpr int stall_limit = 6;

/// What libcurl's callbacks work on.
struct Transfer {
    const HttpRequest& request;
    HttpResponse response;
    size_t header_bytes = 0;
    uint64_t sent = 0;
    std::exception_ptr thrown;
    Deadline::Clock::time_point stalled_since = Deadline::Clock::now();
    size_t bytes_in_stall = 0;
    bool stall_was_announced = false;
    bool is_too_slow = false;

    void header(std::string_view line) {
        if ((header_bytes += line.size()) > 256 << 10) {
            throw Error(quote(request.url.host) + " sent endless headers");
        }
        if (line.starts_with("HTTP/")) {
            const size_t code = std::min(line.find(' '), line.size() - 1) + 1;
            response = {.status = parse_number<long>(line.substr(code, 3)).value_or(0)};
        } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
            std::string& value = response.headers[lower_case(line.substr(0, colon))];
            value.append(value.empty() ? "" : ", ").append(trim(line.substr(colon + 1)));
        }
    }

    void body(std::string_view data) {
        const auto start = Deadline::Clock::now();
        if (response.ok() && request.sink) {
            request.sink(response, data);
        } else if (response.body.size() + data.size() <= request.limit) {
            response.body += data;
        } else {
            throw Error(fmt::format("{} sent a document above the limit of {} MiB",
                                    quote(request.url.host), request.limit >> 20));
        }
        count(data.size(), start);
    }

    size_t supply(char* buffer, size_t room) {
        const auto start = Deadline::Clock::now();
        const size_t size = std::min<uint64_t>(room, request.body_size - sent);
        if (size > 0) {
            request.body(sent, buffer, size);
        }
        sent += size;
        count(size, start);
        return size;
    }

    /// Our own waiting, since `start`, is not the server's fault.
    void count(size_t bytes, Deadline::Clock::time_point start) {
        stalled_since += Deadline::Clock::now() - start;
        if ((bytes_in_stall += bytes) >= stall_bytes) {
            stalled_since = Deadline::Clock::now();
            bytes_in_stall = 0;
        }
    }

    void check_pace() {
        const auto waited = Deadline::Clock::now() - stalled_since;
        if (waited > request.patience && !std::exchange(stall_was_announced, true)) {
            log::info(fmt::format("{} has {} only {} in {} s; still waiting",
                                  quote(request.url.host), sent > 0 ? "taken" : "sent",
                                  human_size(bytes_in_stall), request.patience.count()));
        }
        is_too_slow = waited > stall_limit * request.patience;
    }

    bool cancelled() const { return interrupted || (request.cancel != nullptr && *request.cancel); }
};

template <void (Transfer::*receive)(std::string_view)>
size_t guarded(char* data, size_t /*one*/, size_t size, void* context) noexcept {
    auto& transfer = *static_cast<Transfer*>(context);
    try {
        (transfer.*receive)({data, size});
        return size;
    } catch (...) {
        transfer.thrown = std::current_exception();
        return size + 1;
    }
}

size_t on_supply(char* buffer, size_t /*one*/, size_t room, void* context) noexcept {
    auto& transfer = *static_cast<Transfer*>(context);
    try {
        return transfer.supply(buffer, room);
    } catch (...) {
        transfer.thrown = std::current_exception();
        return CURL_READFUNC_ABORT;
    }
}

int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) noexcept {
    auto& transfer = *static_cast<Transfer*>(context);
    try {
        transfer.check_pace();
    } catch (...) {
        transfer.thrown = std::current_exception();
    }
    return transfer.thrown || transfer.cancelled() || transfer.is_too_slow ? 1 : 0;
}

std::string either(const Variables& variables, const std::string& upper_case_name) {
    return value_or(variables, lower_case(upper_case_name), value_or(variables, upper_case_name));
}

std::string proxy_for(const Url& url, const Variables& variables) {
    if (is_loopback(url.host)) {
        return {};
    }
    const std::string own = either(variables, url.scheme == "https" ? "HTTPS_PROXY" : "HTTP_PROXY");
    return own.empty() ? either(variables, "ALL_PROXY") : own;
}

std::string system_authorities(const Variables& variables) {
    for (const std::string& path :
         {value_or(variables, "SSL_CERT_FILE"), std::string("/etc/ssl/certs/ca-certificates.crt"),
          std::string("/etc/pki/tls/certs/ca-bundle.crt"), std::string("/etc/ssl/ca-bundle.pem")}) {
        if (access(path.c_str(), R_OK) == 0) {
            return path;
        }
    }
    return {};
}

TransportFailure::Kind classify(CURLcode code) {
    using Kind = TransportFailure::Kind;
    switch (code) {
    case CURLE_SSL_CONNECT_ERROR:
        return Kind::no_tls;
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
        return Kind::no_connection;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_SSL_CACERT_BADFILE:
        return Kind::certificate;
    default:
        return Kind::other;
    }
}

}  // namespace

std::string Url::origin() const {
    const std::string_view own_port = scheme == "https" ? ":443" : ":80";
    return scheme + "://" +
           host.substr(0, host.size() - (host.ends_with(own_port) ? own_port.size() : 0));
}

std::optional<Url> parse_url(std::string_view text, const Url& base) {
    const std::unique_ptr<CURLU, void (*)(CURLU*)> parser(curl().url(), curl().url_cleanup);
    const auto set = [&](const std::string& url) {
        return curl().url_set(parser.get(), CURLUPART_URL, url.c_str(), CURLU_PATH_AS_IS) ==
               CURLUE_OK;
    };
    const auto part = [&](CURLUPart which, const std::string& prefix = {}) {
        char* found = nullptr;
        curl().url_get(parser.get(), which, &found, 0);
        const std::unique_ptr<char, void (*)(void*)> owned(found, curl().free);
        return owned ? prefix + found : "";
    };
    // libcurl would encode a space in a relative URL, and take a null byte for the end.
    if (!parser || text.empty() ||
        std::any_of(text.begin(), text.end(), [](unsigned char c) { return c <= ' '; }) ||
        (!base.host.empty() && !set(base.str())) || !set(std::string(text))) {
        return std::nullopt;
    }
    Url url{part(CURLUPART_SCHEME), lower_case(part(CURLUPART_HOST)) + part(CURLUPART_PORT, ":"),
            part(CURLUPART_PATH) + part(CURLUPART_QUERY, "?")};
    const bool is_usable =
        (url.scheme == "http" || url.scheme == "https") && part(CURLUPART_USER, "@").empty();
    return is_usable ? std::optional(url) : std::nullopt;
}

std::string url_encode(std::string_view text) {
    return percent_encode(text, [](unsigned char c) {
        return (c < 0x80 && std::isalnum(c) != 0) || c == '-' || c == '.' || c == '_';
    });
}

std::string HttpResponse::header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string() : found->second;
}

Connection::Connection(const Variables& variables)
    : variables_(variables), handle_(curl().easy_init()) {
    if (handle_ == nullptr) {
        throw Error("cannot start libcurl");
    }
}

Connection::~Connection() {
    curl().easy_cleanup(handle_);
}

std::optional<HttpResponse> Connection::send(const HttpRequest& request,
                                             TransportFailure& failure) {
    const auto set = [&](CURLoption option, auto value) {
        (curl().easy_setopt)(handle_, option, value);
    };
    const auto set_text = [&](CURLoption option, const std::string& value) {
        if (!value.empty()) {
            set(option, value.c_str());
        }
    };
    std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl().slist_free_all);
    for (const std::string& header : request.headers) {
        if (header.find_first_of("\r\n") != std::string::npos) {
            throw Error("a token or password for " + quote(request.url.host) + " has a line break");
        }
        headers.reset(curl().slist_append(headers.release(), header.c_str()));
    }
    // Not every proxy answers "Expect: 100-continue", and each upload would then wait a second.
    headers.reset(curl().slist_append(headers.release(), "Expect:"));
    Transfer transfer{request};
    std::array<char, CURL_ERROR_SIZE> reason{};
    set_text(CURLOPT_URL, request.url.str());
    set_text(CURLOPT_USERAGENT, fmt::format("brolga/{}", version()));
    set_text(CURLOPT_COPYPOSTFIELDS, request.form);
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_ERRORBUFFER, reason.data());
    set(CURLOPT_HEADERFUNCTION, guarded<&Transfer::header>);
    set(CURLOPT_HEADERDATA, &transfer);
    set(CURLOPT_WRITEFUNCTION, guarded<&Transfer::body>);
    set(CURLOPT_WRITEDATA, &transfer);
    set(CURLOPT_XFERINFOFUNCTION, on_tick);
    set(CURLOPT_XFERINFODATA, &transfer);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    // Servers limit each connection's rate, so HTTP/2's sharing of one gains nothing, and its
    // windows cost speed and memory.
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    set(CURLOPT_CONNECTTIMEOUT, 20L);
    set_text(CURLOPT_CUSTOMREQUEST, request.method);
    if (request.method == "HEAD") {
        set(CURLOPT_NOBODY, 1L);
    } else if (!request.method.empty()) {
        set(CURLOPT_UPLOAD, 1L);
        set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body_size));
        set(CURLOPT_UPLOAD_BUFFERSIZE, 512L << 10);
        set(CURLOPT_READFUNCTION, on_supply);
        set(CURLOPT_READDATA, &transfer);
    }
    if (const long left = request.deadline.poll_timeout(); left >= 0) {
        set(CURLOPT_TIMEOUT_MS, std::max(left, 1L));
    }
#if LIBCURL_VERSION_NUM >= 0x075700
    // Without this, a time-out still waits for a name server that never answers.
    set(CURLOPT_QUICK_EXIT, 1L);
#endif
    // Set even when empty, or libcurl would look at this process's own variables.
    const std::string proxy = proxy_for(request.url, variables_);
    set(CURLOPT_PROXY, proxy.c_str());
    set(CURLOPT_NOPROXY, either(variables_, "NO_PROXY").c_str());

    const TlsSettings& tls = request.tls;
    std::string authorities = system_authorities(variables_);
    Fd combined;
    if (!tls.authorities.empty()) {
        combined = make_memory_file((authorities.empty() ? "" : read_file(authorities, 64 << 20)) +
                                    "\n" + tls.authorities);
        authorities = path_of(combined);
    }
    set_text(CURLOPT_CAINFO, authorities);
    set_text(CURLOPT_CAPATH, value_or(variables_, "SSL_CERT_DIR"));
    set_text(CURLOPT_SSLCERT, tls.client_certificate);
    set_text(CURLOPT_SSLKEY, tls.client_key);
    set(CURLOPT_SSL_VERIFYPEER, tls.verify ? 1L : 0L);
    set(CURLOPT_SSL_VERIFYHOST, tls.verify ? 2L : 0L);

    const CURLcode code = curl().easy_perform(handle_);
    long tunnel = 0;
    (curl().easy_getinfo)(handle_, CURLINFO_HTTP_CONNECTCODE, &tunnel);
    curl().easy_reset(handle_);
    if (transfer.thrown) {
        std::rethrow_exception(transfer.thrown);
    }
    if (transfer.cancelled()) {
        throw Cancelled();
    }
    if (code != CURLE_OK) {
        failure = {classify(code), reason[0] != '\0' ? reason.data() : curl().easy_strerror(code)};
        if (transfer.is_too_slow) {
            failure = {TransportFailure::Kind::too_slow,
                       fmt::format("it {} only {} in {} s", transfer.sent > 0 ? "took" : "sent",
                                   human_size(transfer.bytes_in_stall),
                                   stall_limit * request.patience.count())};
        } else if (tunnel >= 400 && tunnel < 500) {
            failure = {TransportFailure::Kind::no_connection,
                       fmt::format("the proxy refuses with HTTP {}", tunnel)};
        } else if (failure.message.find("Unsupported proxy") != std::string::npos) {
            // libcurl's message quotes the address, with any password in it.
            throw Error("libcurl does not understand the proxy's address",
                        "set https_proxy to http://HOST:PORT");
        }
        return std::nullopt;
    }
    transfer.response.url = request.url;
    return std::move(transfer.response);
}

}  // namespace brolga::parallax
