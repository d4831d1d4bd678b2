#include "parallax/registry/range_reader.hpp"

#include <fmt/core.h>

#include <utility>

#include "parallax/common/errors.hpp"

namespace brolga::parallax {

using Kind = RangeResult::Kind;

RangeResult RangeReader::read(uint64_t begin, uint64_t end, const Sink& sink,
                              const std::atomic<bool>& cancel) {
    const bool may_have_expired = storage_.has_value();
    RangeResult result = ask(begin, end, sink, cancel);
    if (may_have_expired && begin < end && !cancel &&
        (result.kind == Kind::failed || result.kind == Kind::refused)) {
        result = ask(begin, end, sink, cancel);
    }
    return result;
}

RangeResult RangeReader::ask(uint64_t& position, uint64_t end, const Sink& sink,
                             const std::atomic<bool>& cancel) try {
    const uint64_t begin = position;
    HttpRequest request = client_.request_for("/blobs/" + blob_.digest);
    const std::string home = request.url.origin();
    request.headers = {fmt::format("Range: bytes={}-{}", begin, end - 1)};
    request.cancel = &cancel;
    request.sink = [&](const HttpResponse& response, std::string_view data) {
        if ((position == begin && !is_range_from(response, begin, blob_.size)) ||
            data.size() > end - position) {
            throw Error("the server does not send the range that is asked for");
        }
        position += data.size();
        sink(data);
    };
    RegistryClient::RetryableFault fault;
    const std::optional<Url> storage = std::exchange(storage_, {});
    request.url = storage.value_or(request.url);
    const auto response = storage ? client_.follow(connection_, request, "", fault)
                                  : client_.exchange(connection_, request, fault);
    if (!response) {
        const bool is_busy = fault.status == 429 || fault.status == 503;
        return {is_busy ? Kind::busy : Kind::failed, fault.message, fault.retry_after};
    }
    if (!response->ok()) {
        return {Kind::refused, "a range was answered with " + account_of(*response)};
    }
    if (response->url.origin() != home) {
        storage_ = response->url;
    }
    return {Kind::answered, "a range was cut short"};
} catch (const Cancelled&) {
    return {Kind::failed, "a range has stalled"};
} catch (const Error& error) {
    return {Kind::refused, error.what()};
}

}  // namespace brolga::parallax
