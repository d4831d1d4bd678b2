#include "runtime/jobs/discovery.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::runtime {

namespace {

/// Includes the host, as several nodes can share one network namespace. Only a hash fits.
std::string own_prefix(uint32_t job) {
    uint32_t host = 2166136261U;  // FNV-1a, which unlike std::hash is the same in every release
    for (const unsigned char letter : host_name()) {
        host = (host ^ letter) * 16777619U;
    }
    return fmt::format("@brolga/{}/{}/{:08x}/", getuid(), job, host);
}

/// An address is short, and /proc/net/unix shows it as it is, so not every name can be part of one.
std::string short_label(const std::string& label) {
    constexpr size_t longest = 40;
    const auto is_plain = [](unsigned char letter) { return letter > ' ' && letter < 0x7f; };
    return label.size() <= longest && std::all_of(label.begin(), label.end(), is_plain)
               ? label
               : parallax::sha256_digest(label).substr(0, longest);
}

}  // namespace

std::string step_label(uint32_t step) {
    return step == join::batch_step         ? "batch"
           : step == join::interactive_step ? "interactive"
                                            : std::to_string(step);
}

Fd advertise(uint32_t job, const std::string& kind, const std::string& label) {
    const auto now = std::chrono::duration_cast<std::chrono::microseconds>(
        Deadline::Clock::now().time_since_epoch());
    const std::string address = fmt::format("{}{:013x}{}/{}/{}", own_prefix(job), now.count(),
                                            random_token().substr(8), kind, short_label(label));
    Fd listener = wire::make_socket();
    if (!wire::listen_on(listener.get(), address)) {
        throw SystemError("cannot listen on " + quote(address));
    }
    return listener;
}

std::vector<Advert> adverts(uint32_t job) {
    const std::string prefix = own_prefix(job);
    // By address, which sorts by age, and which accepted connections repeat.
    std::map<std::string, Advert> found;
    for (const std::string& line : split(read_file("/proc/net/unix", 256 << 20), '\n')) {
        const size_t start = line.find(" " + prefix);
        if (start == std::string::npos) {
            continue;
        }
        const std::string address = line.substr(start + 1);
        const std::vector<std::string> parts = split(address.substr(prefix.size()), '/');
        if (parts.size() == 3) {
            found[address] = {parts[1], parts[2], address};
        }
    }
    std::vector<Advert> list;
    list.reserve(found.size());
    for (auto& entry : found) {
        list.push_back(std::move(entry.second));
    }
    return list;
}

Fd connect_to_own(const Advert& advert) {
    Fd connection = wire::connect_to(advert.address);
    return connection && wire::peer_of(connection.get()).uid == getuid() ? std::move(connection)
                                                                         : Fd();
}

Fd connect_to_own(uint32_t job, const std::string& kind, const std::string& label) {
    for (const Advert& advert : adverts(job)) {
        if (advert.kind == kind && advert.label == short_label(label)) {
            if (Fd connection = connect_to_own(advert)) {
                return connection;
            }
        }
    }
    return {};
}

Fd claim_role(uint32_t job, const std::string& label) {
    Fd listener = advertise(job, holder_kind, label);
    // Those who look for one also take the oldest.
    const Fd oldest = connect_to_own(job, holder_kind, label);
    return wire::peer_of(oldest.get()).pid == getpid() ? std::move(listener) : Fd();
}

std::optional<Container> read_description(int connection, Deadline deadline) {
    const auto answer = wire::receive(connection, deadline);
    return answer ? std::optional(join::decode<Container>(answer->words)) : std::nullopt;
}

}  // namespace brolga::runtime
